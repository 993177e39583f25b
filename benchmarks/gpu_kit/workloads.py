"""This module defines the networks and operators that the GPU kit races, in plain PyTorch.

Each weight tensor repeats a short seeded sequence. So a bundle compresses to almost nothing, and
the GPU's machine can make the same module again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# A prime, so that no two rows of a matrix are alike.
_PERIOD = 4093


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        self.outputs = width * 4 if is_bottleneck else width
        if is_bottleneck:
            convs = _conv(inputs, width, 1), _conv(width, width, 3, stride)
            self.path = nn.Sequential(
                convs[0], nn.ReLU(), convs[1], nn.ReLU(), _conv(width, self.outputs, 1)
            )
        else:
            first = _conv(inputs, width, 3, stride)
            self.path = nn.Sequential(first, nn.ReLU(), _conv(width, width, 3))
        keeps_shape = (inputs, stride) == (self.outputs, 1)
        self.shortcut = nn.Identity() if keeps_shape else _conv(inputs, self.outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def resnet(depths: tuple[int, ...], is_bottleneck: bool) -> nn.Module:
    layers, inputs = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        for number in range(depth):
            stride = 2 if stage and not number else 1
            layers.append(block := Residual(inputs, 64 << stage, stride, is_bottleneck))
            inputs = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class EncoderLayer(nn.Module):
    """This is a transformer layer of 12 heads.

    ViT normalizes before each sublayer, and BERT after.
    """

    def __init__(self, width: int, norm_first: bool) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.norm_first = norm_first

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        projections = self.query, self.key, self.value
        heads = [f(x).unflatten(-1, (12, -1)).transpose(1, 2) for f in projections]
        mixed = functional.scaled_dot_product_attention(*heads, mask)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.first(x), mask)
            return x + self.feed(self.second(x))
        x = self.first(x + self.attend(x, mask))
        return self.second(x + self.feed(x))


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, 384), nn.Parameter(torch.empty(128, 384))
        self.norm = nn.LayerNorm(384)
        self.layers = nn.ModuleList(EncoderLayer(384, False) for _ in range(6))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.positions)
        bias = (1 - mask[:, None, None].to(x.dtype)) * -1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 768, 16, 16)
        self.token, self.positions = (nn.Parameter(torch.empty(1, n, 768)) for n in (1, 197))
        self.layers = nn.Sequential(*(EncoderLayer(768, True) for _ in range(12)))
        self.norm, self.head = nn.LayerNorm(768), nn.Linear(768, 1000)

    def forward(self, image: Tensor) -> Tensor:
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token, patches], 1) + self.positions
        return self.head(self.norm(self.layers(x))[:, 0])


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *operands: Tensor) -> Tensor:
        return self.function(*operands)


class Workload(NamedTuple):
    module: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]
    # For one operator on inputs of the build's precision: its name in ONNX.
    operator: str = ""


_IMAGE = [(1, 3, 224, 224)]
WORKLOADS = {
    "resnet18": Workload(lambda: resnet((2, 2, 2, 2), False), _IMAGE),
    "resnet50": Workload(lambda: resnet((3, 4, 6, 3), True), _IMAGE),
    "minilm": Workload(MiniLM, [(1, 128)] * 2),
    "vit": Workload(ViT, _IMAGE),
    "product": Workload(lambda: Function(torch.matmul), [(4096, 4096)] * 2, "MatMul"),
    "attention": Workload(
        lambda: Function(functional.scaled_dot_product_attention),
        [(4, 16, 2048, 64)] * 3,
        "Attention",
    ),
}


def seeded(name: str, precision: str) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """Return the float32 module in eval mode, and its inputs by name."""
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    module = workload.module().eval().requires_grad_(False)
    for owner in module.modules():
        for role, weight in owner.named_parameters(recurse=False):
            values = np.resize(rng.standard_normal(_PERIOD, np.float32), weight.shape)
            if role == "weight" and isinstance(owner, nn.BatchNorm2d):
                continue  # ones, so that the weights still repeat once it is folded in
            if role == "weight" and isinstance(owner, nn.LayerNorm):
                values = 1 + values / 10
            else:
                values *= weight[0].numel() ** -0.5 if role == "weight" else 0.1
            weight.copy_(torch.from_numpy(values))
    dtype = precision.replace("f", "float") if workload.operator else "float32"
    arrays = [rng.standard_normal(shape, np.float32).astype(dtype) for shape in workload.shapes]
    if isinstance(module, MiniLM):
        arrays = [rng.integers(30522, size=(1, 128)), (np.arange(128)[None] < 100).astype(np.int64)]
    return module, {f"input_{n}": array for n, array in enumerate(arrays)}
