"""This package emits the elementwise ops of `top`, for every target."""
