"""This package reads and runs bundles. Nothing here needs the compiler."""
