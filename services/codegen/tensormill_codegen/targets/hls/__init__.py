"""FPGAs: tile programs as C++ for Vitis HLS."""
