"""Pictures as tensors."""

from typing import Literal, NamedTuple

import numpy as np

from suiterun.errors import InputError
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.dtypes import Array, is_float
from suiterun.tensors.types import Shape

Layout = Literal["NCHW", "NHWC"]


class ImageFormat(NamedTuple):
    """`mean` and `std` are one number, or one for each channel."""

    layout: Layout
    mean: float | list[float] = 0
    std: float | list[float] = 1


def layout_of(shape: Shape) -> Layout | None:
    """Where an image's channels are, if the model's fixed sizes leave no doubt."""
    for channels in (3, 1):
        first, last = shape[-3] == channels, shape[-1] == channels
        if first and last:
            return None
        if first or last:
            return "NCHW" if first else "NHWC"
    return None


def image_shape(path: str, layout: Layout) -> tuple[int, int, int]:
    height, width, _ = _pixels(path, "RGB", None).shape
    return (3, height, width) if layout == "NCHW" else (height, width, 3)


def read_image(path: str, shape: tuple[int, ...], dtype: str, wanted: ImageFormat) -> Array:
    layout, mean, std = wanted
    channels, height, width = shape[-3:] if layout == "NCHW" else (shape[-1], *shape[-3:-1])
    if channels not in (1, 3) or not height or not width or not {np.size(mean), np.size(std)} <= {1, channels}:
        raise InputError(f"an image, with its `mean` and `std`, does not fit {list(shape)} as {layout}")
    pixels = _pixels(path, "RGB" if channels == 3 else "L", (width, height)).reshape(height, width, channels)
    if is_float(dtype):  # An integer input takes the pixels as they are.
        pixels = (pixels / 255 - np.asarray(mean)) / np.asarray(std)
    if layout == "NCHW":
        pixels = pixels.transpose(2, 0, 1)
    return np.broadcast_to(pixels, shape).copy()


def _pixels(path: str, mode: str, size: tuple[int, int] | None) -> Array:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # Converting would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB").convert(mode)
    except (*archives.DAMAGE, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}{lfs_hint(path)}: {reason}") from None
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR) if size else image)
