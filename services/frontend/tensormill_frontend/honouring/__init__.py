"""How operators treat a length that depends on the data. Importing a family registers it.

An operator that is not registered here is refused such a tensor, so it never sees the padding.
"""

from tensormill_frontend.honouring import along_axes, indexing, shaping  # noqa: F401
