"""This is the back end for `torch.compile`."""
