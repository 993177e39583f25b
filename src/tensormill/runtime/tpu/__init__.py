"""The `tpu` target's instruction set, its binary, and the simulator that runs that."""
