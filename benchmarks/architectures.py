"""Two well-known networks in plain PyTorch, with seeded weights."""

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
    """Its parts have the names that published weights have."""
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.relu, net.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate((64, 128, 256, 512), 1):
        pair = Residual(max(width // 2, 64), width), Residual(width, width)
        net.add_module(f"layer{number}", nn.Sequential(*pair))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return net


def encoder() -> nn.Module:
    """MiniLM's six layers, without its embeddings."""
    layer = (
        nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", batch_first=True) for _ in range(6)
    )
    return nn.Sequential(*layer)


SHAPES = {"resnet18": (1, 3, 224, 224), "encoder": (1, 128, 384)}


def seeded(name: str) -> tuple[nn.Module, Tensor]:
    """The network in eval mode, and an input."""
    torch.manual_seed(0)
    return {"resnet18": resnet18, "encoder": encoder}[name]().eval(), torch.randn(SHAPES[name])
