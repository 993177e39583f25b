"""This module decodes image files to their own values, whatever their bit depth.

Pillow cuts colour images to 8 bits, so deeper ones go to other decoders.
"""

import warnings
from dataclasses import dataclass
from typing import IO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from tensormill.tensors import F32, U8, Array
from tensormill_quantizer.data.archives import Member, damaged

BYTE_PEAK = 255
# Pillow has other decoders, and one of them starts a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
# These are the weights of ITU-R BT.601, which Pillow uses for 8-bit images.
_LUMA = np.array([0.299, 0.587, 0.114], F32)


@dataclass(frozen=True)
class Picture:
    """A picture is upright, with no alpha: one 8-bit image, or a float image for each channel."""

    planes: list[Image.Image]
    # The largest value of its bit depth, and 1 for floats.
    peak: float = BYTE_PEAK

    @property
    def is_deep(self) -> bool:
        return self.planes[0].mode == "F"


def decode(member: Member, channels: int) -> Picture:
    with member.open() as file, warnings.catch_warnings(action="ignore"):
        head = file.read(_PNG_DEPTH_AT + 1)
        file.seek(0)
        if head.startswith(_TIFF_MARKS) and (picture := _deep_tiff(file, channels)):
            return picture
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise damaged(member.label, "it is empty, or not an image") from None
        except Image.DecompressionBombError as error:
            raise damaged(member.label, error) from None
        if image.format == "PNG" and head[_PNG_DEPTH_AT] == 16:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            file.seek(0)
            return _deep(imagecodecs.png_decode(file.read()), 0xFFFF, channels, orientation)
        if image.format == "PPM" and image.mode != "1" and image.tile[0].codec_name != "raw":
            return _netpbm(image, file, channels)
        if image.mode in ("I", "F"):
            return _deep(np.asarray(image), 1 if image.mode == "F" else 0xFFFF, channels)
        return Picture([ImageOps.exif_transpose(image).convert("RGB" if channels == 3 else "L")])


def _deep(values: Array, peak: float, channels: int, orientation: int = 1) -> Picture:
    """Make a picture of deep values.

    `values` has rows, columns and perhaps channels, of which a second or a fourth is alpha.
    """
    values = np.atleast_3d(values)
    values = values[..., : 3 if values.shape[2] > 2 else 1].astype(F32)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN, infinity or a value beyond float32")
    if values.shape[2] > channels:
        values = (values @ _LUMA)[..., None]
    planes = [Image.fromarray(values[..., n % values.shape[2]]) for n in range(channels)]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = orientation
    return Picture([ImageOps.exif_transpose(plane) for plane in planes], peak)


def _deep_tiff(file: IO[bytes], channels: int) -> Picture | None:
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages.first
        if page.dtype is None or page.dtype in (U8, bool):
            return None
        kinds = tifffile.PHOTOMETRIC
        is_plain = page.photometric in (kinds.MINISBLACK, kinds.RGB) and page.dtype.kind in "iuf"
        is_negative = page.photometric == kinds.MINISWHITE and page.dtype.kind == "u"
        if not (is_plain or is_negative) or page.samplesperpixel > 4 or page.imagedepth > 1:
            raise ValueError("it has over 8 bits, and is neither a grey nor an RGB image")
        if page.imagewidth * page.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or 0):
            raise ValueError("it has too many pixels")
        values = page.asarray(squeeze=False)[:, 0].transpose(1, 2, 0, 3)
        values = values.reshape(page.imagelength, page.imagewidth, -1)
        is_signed = page.dtype.kind == "i"
        peak = 1 if page.dtype.kind == "f" else 2 ** (page.bitspersample - is_signed) - 1
        orientation = int(page.tags.valueof("Orientation", 1))
        return _deep(peak - values if is_negative else values, peak, channels, orientation)


def _netpbm(image: ImageFile.ImageFile, file: IO[bytes], channels: int) -> Picture:
    """Read a PPM or a PGM that Pillow would scale from the largest value in its header."""
    codec, _, offset, arguments = image.tile[0]
    assert isinstance(arguments, tuple)
    peak, shape = arguments[-1], (image.height, image.width, len(image.getbands()))
    if peak == BYTE_PEAK:
        return Picture([image.convert("RGB" if channels == 3 else "L")])
    file.seek(offset)
    if codec == "ppm_plain":
        values = np.array(file.read().split(), np.uint16)
    else:
        values = np.frombuffer(file.read(), ">u2" if peak > BYTE_PEAK else U8, np.prod(shape))
    return _deep(values.reshape(shape), peak, channels)
