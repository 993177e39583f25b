"""This package adapts operators to a length that depends on the data.

Importing a family registers it.

An operator that is not registered here is refused such a tensor, so it never sees the padding. Each
must opt in, since a converter that reads a shape would be wrong in silence.
"""

from tensormill_frontend.masked import along_axes, indexing, shaping  # noqa: F401
