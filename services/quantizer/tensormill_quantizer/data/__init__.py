"""This package reads a user's arrays, images or text as a model's inputs, one sample at a time."""
