"""Pictures as tensors."""

import math
from typing import Literal, NamedTuple

import numpy as np

from suiterun.errors import InputError
from suiterun.storage import archives
from suiterun.storage.files import lfs_hint
from suiterun.tensors.types import Array, Shape, is_float

ImageLayout = Literal["NCHW", "NHWC"]


class ImageFormat(NamedTuple):
    """How a picture becomes a tensor. `mean` and `std` are one number, or one for each channel."""

    layout: ImageLayout
    mean: float | list[float] = 0
    std: float | list[float] = 1

    def __repr__(self) -> str:
        """recorded.json holds a digest of this text, so it must stay the same whatever the class is called."""
        return f"ImageFormat(layout={self.layout!r}, mean={self.mean!r}, std={self.std!r})"

    def fits(self, channels: int) -> bool:
        return channels in (1, 3) and {np.size(self.mean), np.size(self.std)} <= {1, channels}


class Resizing(NamedTuple):
    """How a picture gets a tensor's size: it is scaled, and then that size is cut from its centre."""

    scaled: int | tuple[int, int] | None = None  # Its shorter side, or its height and width. None is the tensor's.
    resample: int = 2  # Pillow's number for the filter. This one is bilinear.
    rounds_down: bool = False  # The crop's corner, as transformers does. torchvision rounds it to the nearest.


_PLAIN_RESIZING = Resizing()


def layout_of(shape: Shape) -> ImageLayout | None:
    """Returns where an image's channels are, if the model's fixed sizes or its names for them leave no doubt."""
    for channels in (3, 1):
        first, last = shape[-3] == channels, shape[-1] == channels
        if first and last:
            return None
        if first or last:
            return "NCHW" if first else "NHWC"
    first, last = ("chan" in str(shape[axis]).lower() for axis in (-3, -1))
    return None if first == last else "NCHW" if first else "NHWC"


def image_shape(path: str, layout: ImageLayout) -> tuple[int, int, int]:
    height, width = _pixels(path, "RGB", None, _PLAIN_RESIZING).shape[:2]
    return (3, height, width) if layout == "NCHW" else (height, width, 3)


def read_image(path: str, shape: tuple[int, ...], dtype: str, wanted: ImageFormat) -> Array:
    channels, height, width = shape[-3:] if wanted.layout == "NCHW" else (shape[-1], *shape[-3:-1])
    if not wanted.fits(channels) or not height or not width:
        raise InputError(f"an image, with its `mean` and `std`, does not fit {list(shape)} as {wanted.layout}")
    return np.broadcast_to(image_tensor(path, channels, (height, width), dtype, wanted), shape).copy()


def image_tensor(
    path: str,
    channels: int,
    size: tuple[int, int] | None,
    dtype: str,
    wanted: ImageFormat,
    resizing: Resizing = _PLAIN_RESIZING,
) -> Array:
    """Reads a picture as a tensor of this height and width."""
    pixels = np.atleast_3d(_pixels(path, "RGB" if channels == 3 else "L", size, resizing))
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], channels))
    if is_float(dtype):
        pixels = (pixels.astype(np.float64) / 255 - np.asarray(wanted.mean)) / np.asarray(wanted.std)
    else:
        pixels = pixels.round()
    return pixels.transpose(2, 0, 1) if wanted.layout == "NCHW" else pixels


def _pixels(path: str, mode: str, size: tuple[int, int] | None, resizing: Resizing) -> Array:
    """Returns pixels from 0 to 255. A 16-bit grey image has one channel in any `mode`, and keeps its finer steps."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            # Pillow's own conversion would clip all of these to black or white.
            if image.mode.startswith("I;16") or (image.mode == "I" and stored.format in ("PNG", "PPM")):
                image = Image.fromarray(np.asarray(image).astype(np.float32) / 257)
            elif image.mode in ("I", "F"):
                kind = "floats" if image.mode == "F" else "signed or 32-bit integers"
                raise ValueError(
                    f"it holds {kind}, so no value is known to be white; "
                    "save it with 8 or 16 unsigned bits, or give the model's own values in an .npy or .npz"
                )
            else:
                image = image.convert("RGB").convert(mode)
    except (*archives.DAMAGE, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}{lfs_hint(path)}: {reason}") from None
    if not size:
        return np.asarray(image)
    height, width = size
    wanted = resizing.scaled or size
    scaled = [wanted * side // min(image.size) for side in image.size] if isinstance(wanted, int) else wanted[::-1]
    corner = math.floor if resizing.rounds_down else round
    left, top = corner((scaled[0] - width) / 2), corner((scaled[1] - height) / 2)
    image = image.resize((scaled[0], scaled[1]), Image.Resampling(resizing.resample))
    return np.asarray(image.crop((left, top, left + width, top + height)))
