"""This package holds the `tpu` target's instruction set, binary format and simulator."""
