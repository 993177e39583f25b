"""`tensormill.Client`: compiling on a service."""
