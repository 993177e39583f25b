"""What the gateway keeps: in the database, the blob store and the cache."""
