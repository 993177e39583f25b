"""This package holds `tensormill.Client`, which compiles on a service."""
