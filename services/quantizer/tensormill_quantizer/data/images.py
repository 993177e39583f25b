"""This module reads samples from image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from tensormill.errors import InputError
from tensormill.tensors import F32, U8, Array, TensorInfo, format_shape, is_float
from tensormill.v1.quantization_pb2 import Preprocessing
from tensormill_quantizer.data.archives import Member
from tensormill_quantizer.data.labels import Labels
from tensormill_quantizer.data.pixels import BYTE_PEAK, decode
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

    def sized(self, width: int, height: int) -> "ImageInput":
        """Return the input with an open height and width as near as they can be to an image's."""
        axes = self.info.axes[-2:] if self.channels_first else self.info.axes[-3:-1]
        down, across = (min(max(n, x.range[0]), x.range[-1]) for n, x in zip((height, width), axes))
        return replace(self, height=down, width=across)

    def arithmetic(self, how: Preprocessing, peak: float = BYTE_PEAK) -> tuple[Array, Array]:
        """Return what each of the model's channels is multiplied by, and what is then added."""
        for name, given in ("mean", how.mean), ("std", how.std):
            if len(given) not in (0, 1, self.channels):
                raise InputError(
                    f"{name} has {len(given)} numbers, for {self.channels} channel(s)",
                    "give one, or one for each channel",
                )
        mean, std = np.array(how.mean or [0.0]), np.array(how.std or [1.0])
        scale = how.scale if how.HasField("scale") else 1 / peak
        return (scale / std).astype(F32), (-mean / std).astype(F32)


def read_images(
    members: Sequence[Member], inputs: Sequence[TensorInfo], labels: Labels, how: Preprocessing
) -> Iterator[Rows]:
    wanted = ImageInput.of(inputs, channels_last=how.fuse)
    info = wanted.info
    if not is_float(info.dtype) and info.dtype != U8:
        raise InputError(f"input {info.name!r} takes {info.dtype}", "give the data as arrays")
    for member in members:
        picture = decode(member, wanted.channels)
        if picture.is_deep and info.dtype == U8:
            raise InputError(
                f"{member.label} is not an 8-bit image, and input {info.name!r} takes uint8",
                "leave out --fuse-preprocessing" if how.fuse else "save the images with 8 bits",
            )
        own = wanted if how.resize or how.crop else wanted.sized(*picture.planes[0].size)
        array = np.dstack([_fitted(plane, member, own, how) for plane in picture.planes])
        if how.channel_order == "bgr" and not how.fuse:
            array = array[..., ::-1]
        if is_float(info.dtype):
            factor, shift = wanted.arithmetic(how, picture.peak)
            array = array.astype(F32) * factor + shift
        array = array.transpose(2, 0, 1) if wanted.channels_first else array
        array = np.ascontiguousarray(array[None] if len(info.shape) == 4 else array, info.dtype)
        yield Rows.one(member.label, {info.name: array}, labels.of(member))


def _fitted(image: Image.Image, member: Member, wanted: ImageInput, how: Preprocessing) -> Array:
    """Resize and crop the image to the model's input."""
    size, smooth = (wanted.width, wanted.height), Image.Resampling.BILINEAR
    if how.crop == "none":
        return np.asarray(image.resize(size, smooth))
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
    return np.asarray(image.resize(size, smooth, (left, top, right, bottom)))
