"""This package holds the ops of `top`, by family. Import them from `tensormill.ir.top`."""
