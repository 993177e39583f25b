"""This package serves the REST API."""
