"""This package writes tile programs as C++ for Vitis HLS, for FPGAs."""
