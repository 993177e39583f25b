"""This module converts between PyTorch's tensors and NumPy's arrays, copying only if it must."""

import numpy as np
import torch

from tensormill.errors import UnsupportedError
from tensormill.tensors import Array, dtype_named


def to_array(tensor: torch.Tensor) -> Array:
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    try:
        if plain.dtype == torch.bfloat16:
            return np.asarray(plain.view(torch.int16).numpy().view(dtype_named("bfloat16")))
        return np.asarray(plain.numpy())
    except TypeError as error:
        raise UnsupportedError(f"a tensor cannot be used: {error}", "give dense tensors") from None


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
