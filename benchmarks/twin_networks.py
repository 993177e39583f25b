"""Define a ResNet-18 and a transformer in Flax, and the latter in PyTorch. None is trained."""

from typing import Any

import flax.linen as nn
import torch

STAGES = (64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)
WORDS, LENGTH, WIDTH, HEADS, LAYERS = 8000, 128, 384, 12, 6


class FlaxResNet(nn.Module):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        def layer(x: Any, channels: int, side: int, stride: int) -> Any:
            x = nn.Conv(channels, (side, side), stride, side // 2, use_bias=False)(x)
            return nn.BatchNorm(use_running_average=True)(x)

        x = nn.max_pool(nn.relu(layer(x, 64, 7, 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for channels, stride in STAGES:
            y = layer(nn.relu(layer(x, channels, 3, stride)), channels, 3, 1)
            x = nn.relu(y + (layer(x, channels, 1, stride) if stride > 1 else x))
        return nn.Dense(1000)(x.mean((1, 2)))


class FlaxBlock(nn.Module):
    @nn.compact
    def __call__(self, x: Any, _: None) -> tuple[Any, None]:
        x += nn.MultiHeadDotProductAttention(HEADS)(nn.LayerNorm()(x))
        wide = nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x)), approximate=False)
        return x + nn.Dense(WIDTH)(wide), None


class FlaxTransformer(nn.Module):
    @nn.compact
    def __call__(self, ids: Any) -> Any:
        x = nn.Embed(WORDS, WIDTH)(ids) + self.param(
            "at", nn.initializers.normal(), (LENGTH, WIDTH)
        )
        blocks = nn.scan(
            FlaxBlock, variable_axes={"params": 0}, split_rngs={"params": True}, length=LAYERS
        )
        return nn.LayerNorm()(blocks()(x, None)[0])


class TorchBlock(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(WIDTH) for _ in range(2))
        self.projections = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        y, (*inner, last) = self.norms[0](x), self.projections
        heads = (each(y).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in inner)
        mixed = torch.nn.functional.scaled_dot_product_attention(*heads)
        x = x + last(mixed.transpose(1, 2).flatten(2))
        return x + self.down(torch.nn.functional.gelu(self.up(self.norms[1](x))))


class TorchTransformer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = torch.nn.Embedding(WORDS, WIDTH)
        self.at = torch.nn.Parameter(torch.randn(LENGTH, WIDTH))
        blocks = (TorchBlock() for _ in range(LAYERS))
        self.rest = torch.nn.Sequential(*blocks, torch.nn.LayerNorm(WIDTH))

    def forward(self, ids: Any) -> Any:
        return self.rest(self.words(ids) + self.at)
