"""Samples from image files."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tensormill.errors import InputError
from tensormill.tensors import F32, U8, Array, TensorInfo, format_shape, is_float
from tensormill.v1.quantization_pb2 import Preprocessing
from tensormill_quantizer.data.archives import Member, damaged
from tensormill_quantizer.data.labels import Labels
from tensormill_quantizer.data.rows import Rows

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
# Pillow has other decoders, and one of them starts a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class ImageInput:
    info: TensorInfo
    height: int
    width: int
    channels: int
    channels_first: bool

    @classmethod
    def of(cls, inputs: Sequence[TensorInfo], channels_last: bool = False) -> "ImageInput":
        if len(inputs) == 1 and len((info := inputs[0]).shape) in (3, 4):
            a, b, c = info.shape[-3:]
            if a in _CHANNELS and not channels_last:
                return cls(info, b, c, a, True)
            if c in _CHANNELS:
                return cls(info, a, b, c, False)
        shapes = ", ".join(f"{info.name!r} of {format_shape(info.shape)}" for info in inputs)
        raise InputError(
            f"the model does not take one image of 1 or 3 channels, but {shapes or 'nothing'}",
            "give the data as arrays, in an .npz",
        )

    def arithmetic(self, how: Preprocessing) -> tuple[Array, Array]:
        """What each of the model's channels is multiplied by, and what is then added."""
        for name, given in ("mean", how.mean), ("std", how.std):
            if len(given) not in (0, 1, self.channels):
                raise InputError(
                    f"{name} has {len(given)} numbers, for {self.channels} channel(s)",
                    "give one, or one for each channel",
                )
        mean, std = np.array(how.mean or [0.0]), np.array(how.std or [1.0])
        scale = how.scale if how.HasField("scale") else 1 / 255
        return (scale / std).astype(F32), (-mean / std).astype(F32)


def read_images(
    members: Sequence[Member], inputs: Sequence[TensorInfo], labels: Labels, how: Preprocessing
) -> Iterator[Rows]:
    wanted = ImageInput.of(inputs, channels_last=how.fuse)
    info, (factor, shift) = wanted.info, wanted.arithmetic(how)
    if not is_float(info.dtype) and info.dtype != U8:
        raise InputError(f"input {info.name!r} takes {info.dtype}", "give the data as arrays")
    for member in members:
        array = _pixels(member, wanted, how)
        if how.channel_order == "bgr" and not how.fuse:
            array = array[..., ::-1]
        if is_float(info.dtype):
            array = array.astype(F32) * factor + shift
        array = array.transpose(2, 0, 1) if wanted.channels_first else array
        array = np.ascontiguousarray(array[None] if len(info.shape) == 4 else array, info.dtype)
        yield Rows.one(member.label, {info.name: array}, labels.of(member))


def _pixels(member: Member, wanted: ImageInput, how: Preprocessing) -> Array:
    """Upright, as height, width and channels. An alpha channel is dropped."""
    with member.open() as file, warnings.catch_warnings(action="ignore"):
        try:
            image = ImageOps.exif_transpose(Image.open(file, formats=_FORMATS))
        except UnidentifiedImageError:
            raise damaged(member.label, "it is empty, or not an image") from None
        except (Image.DecompressionBombError, SyntaxError) as error:
            raise damaged(member.label, error) from None
        if image.mode == "F" and not np.isfinite(np.asarray(image)).all():
            raise damaged(member.label, "it holds NaN or infinity")
        if image.mode.startswith("I"):  # which Pillow would clip, and not scale
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(U8))
        image = image.convert("RGB" if wanted.channels == 3 else "L")
    size, smooth = (wanted.width, wanted.height), Image.Resampling.BILINEAR
    if how.crop == "none":
        return np.asarray(image.resize(size, smooth)).reshape(wanted.height, wanted.width, -1)
    cover = max(wanted.width / image.width, wanted.height / image.height)
    scale = how.resize / min(image.size) if how.resize else cover
    if scale < cover * (1 - 1e-9):
        raise InputError(
            f"resized to {how.resize}, {member.label} is smaller than the model's"
            f" {wanted.height}x{wanted.width} input",
            "give a larger resize, or none",
        )
    whole = [max(round(have * scale), need) for have, need in zip(image.size, size)]
    corner = [(have - need) // 2 for have, need in zip(whole, size)]
    ends = [*corner, corner[0] + size[0], corner[1] + size[1]]
    # Only the part that is kept is resized, since a thin strip would become huge.
    left, top, right, bottom = (x * image.size[i % 2] / whole[i % 2] for i, x in enumerate(ends))
    cropped = image.resize(size, smooth, (left, top, right, bottom))
    return np.asarray(cropped).reshape(wanted.height, wanted.width, -1)
