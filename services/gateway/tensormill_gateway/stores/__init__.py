"""This package keeps the gateway's state in the database, the blob store and the cache."""
