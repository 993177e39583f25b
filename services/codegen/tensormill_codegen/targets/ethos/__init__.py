"""Arm Ethos-U: TOSA, which Vela makes a command stream of."""
