"""What all accelerators share: splitting a model with the CPU, and joining the two in a bundle."""
