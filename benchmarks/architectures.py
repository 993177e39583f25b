"""This module defines well-known networks in plain PyTorch, with seeded weights."""

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.conv2, self.bn2 = (
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Build ResNet-18, with the parameter names that its published weights have."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.relu, net.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate((64, 128, 256, 512), 1):
        pair = Residual(max(width // 2, 64), width), Residual(width, width)
        net.add_module(f"layer{number}", nn.Sequential(*pair))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return net


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    groups = inputs if inputs == outputs and size > 1 else 1
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs, momentum=1.0), nn.ReLU6()]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, widening: int) -> None:
        super().__init__()
        wide = inputs * widening
        first = _unit(inputs, wide, 1) if widening > 1 else []
        last = _unit(wide, outputs, 1)[:-1]
        self.units = nn.Sequential(*first, *_unit(wide, wide, 3, stride), *last)
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.units(x)
        return x + y if self.is_residual else y


def mobilenetv2() -> nn.Module:
    """Build MobileNetV2.

    One pass sets the BatchNorm statistics, so that activations keep an ordinary size.
    """
    units, width = [*_unit(3, 32, 3, 2), Bottleneck(32, 16, 1, 1)], 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, count, stride in stages:
        units += [Bottleneck(width, outputs, stride, 6)]
        units += [Bottleneck(outputs, outputs, 1, 6) for _ in range(count - 1)]
        width = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    net = nn.Sequential(*units, *_unit(width, 1280, 1), *head)
    with torch.no_grad():
        net(torch.randn(2, 3, 224, 224))
    return net


def encoder() -> nn.Module:
    """Build miniLM's six layers, without its embeddings."""
    layer = (
        nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", batch_first=True) for _ in range(6)
    )
    return nn.Sequential(*layer)


_IMAGE = 1, 3, 224, 224
NETWORKS = {
    "resnet18": (resnet18, _IMAGE),
    "mobilenetv2": (mobilenetv2, _IMAGE),
    "encoder": (encoder, (1, 128, 384)),
}


def seeded(name: str) -> tuple[nn.Module, Tensor]:
    """Return the network in eval mode, and an input."""
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    return make().eval(), torch.randn(shape)
