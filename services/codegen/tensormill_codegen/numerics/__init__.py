"""The elementwise ops of `top` as code, for every target."""
