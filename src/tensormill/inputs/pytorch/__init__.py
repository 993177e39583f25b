"""PyTorch models. Only this package imports torch, and only on the client."""
