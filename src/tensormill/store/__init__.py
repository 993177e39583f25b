"""This package stores stage results: blobs by digest, and replies by request."""
