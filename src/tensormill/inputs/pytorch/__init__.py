"""This package reads PyTorch models. It alone imports torch, and only on the client."""
