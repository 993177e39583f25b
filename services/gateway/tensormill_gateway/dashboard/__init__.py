"""This package holds the pages that the gateway serves to browsers."""
