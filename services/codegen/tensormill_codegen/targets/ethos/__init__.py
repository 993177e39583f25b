"""This package compiles for Arm Ethos-U: it writes TOSA, which Vela makes a command stream of."""
