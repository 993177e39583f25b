"""Write the benchmark's models, each as NAME.onnx with its inputs in NAME.inputs.npz.

The folder `open` gets each again, with its axes open. The exporters and opsets differ, as users'
files do. The two small image networks have seeded random weights, which makes no difference to
their speed.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

TOKENS = 128
SIDES = "", "height", "width"


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs).logits


def untrained(model: nn.Module) -> nn.Module:
    """Return the model with its initial weights.

    One pass sets the BatchNorm statistics, so that activations keep an ordinary size.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def save_inputs(folder: Path, name: str, inputs: dict[str, Tensor]) -> None:
    np.savez(folder / f"{name}.inputs.npz", **{key: x.numpy() for key, x in inputs.items()})


@torch.no_grad()
def main(folder: Path) -> None:
    def export(
        name: str, model: nn.Module, inputs: dict[str, Tensor], opset: int, *axes: str
    ) -> None:
        write = partial(
            torch.onnx.export,
            Logits(model).eval(),
            input_names=list(inputs),
            output_names=["logits"],
            opset_version=opset,
            dynamo=opset >= 18,
            external_data=False,
            verbose=False,
        )
        write(tuple(inputs.values()), folder / f"{name}.onnx")
        save_inputs(folder, name, inputs)
        named = {axis: label for axis, label in enumerate(("batch", *axes)) if label}
        how = {"dynamic_axes": dict.fromkeys(inputs, named)}
        pair = tuple(torch.cat([x, x]) for x in inputs.values())  # an axis of 1 would be fixed
        how = {"dynamic_shapes": ((named,) * len(pair),)} if opset >= 18 else how
        write(pair, folder / "open" / f"{name}.onnx", **how)

    (folder / "open").mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    image = {"pixel_values": torch.randn(1, 3, 224, 224)}
    mask = (torch.arange(TOKENS) < 90).long()[None]
    text = {"input_ids": torch.randint(1000, 30000, (1, TOKENS)) * mask, "attention_mask": mask}
    vision, language = (
        transformers.AutoModelForImageClassification,
        transformers.AutoModelForSequenceClassification,
    )

    resnet18 = transformers.ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
    )
    mobilenet = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    export("resnet18", untrained(vision.from_config(resnet18)), image, 11, *SIDES)
    export("mobilenetv2", untrained(vision.from_config(mobilenet)), image, 13, *SIDES)
    export("resnet50", vision.from_pretrained("microsoft/resnet-50"), image, 18, *SIDES)
    export("vit-base", vision.from_pretrained("google/vit-base-patch16-224"), image, 20)
    sentiment = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    export("distilbert", language.from_pretrained(sentiment), text, 17, "length")
    shutil.copyfile(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx"
    )
    shutil.copyfile(folder / "minilm.onnx", folder / "open" / "minilm.onnx")
    save_inputs(folder, "minilm", text | {"token_type_ids": mask * 0})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
