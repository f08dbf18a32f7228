"""Inputs that come from files: tensors and images."""

from pathlib import Path
from typing import Any

import numpy as np

from suiterun.errors import InputError
from suiterun.files import lfs_hint
from suiterun.models import archives
from suiterun.models.facts import Shape, ValueType
from suiterun.values.dtypes import Array, cast_floats, describe, dtype_named, is_float, is_integer, name_of


def read_value(path: str, declared: ValueType) -> Any:
    try:
        if path.lower().endswith(".npy"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if not path.lower().endswith(".pb"):
            raise InputError(f"{path} is neither a .npy nor a .pb file")
        from suiterun.models import tensor_files

        proto = tensor_files.parse(path, Path(path).read_bytes(), tensor_files.kind_of(declared))
        return tensor_files.to_value(path, proto)
    except archives.DAMAGE as error:
        raise InputError(f"cannot read {path}{lfs_hint(path)}: {getattr(error, 'strerror', None) or error}") from None


def read_fitting(path: str, declared: ValueType, shape: tuple[int, ...]) -> Any:
    """NumPy saves float64 and int64 unless told otherwise, so another width of the same kind is converted."""
    value = cast_floats(read_value(path, declared), declared.dtype)
    if not isinstance(value, np.ndarray) or declared.dtype is None:
        return value
    if is_integer(declared.dtype) and is_integer(name_of(value.dtype)):
        converted = value.astype(dtype_named(declared.dtype), copy=False)
        value = converted if np.array_equal(converted, value) else value
    if name_of(value.dtype) != declared.dtype or value.shape != shape:
        raise InputError(f"{path} holds {describe(value)}, but this case needs {declared.dtype}{list(shape)}")
    return value


def layout_of(shape: Shape) -> str | None:
    """Where an image's channels are, if the model's fixed sizes leave no doubt."""
    for channels in (3, 1):
        first, last = shape[-3] == channels, shape[-1] == channels
        if first or last:
            return None if first and last else "NCHW" if first else "NHWC"
    return None


def _open_image(path: str) -> Any:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I;16"):  # Converting would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except (*archives.DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path}{lfs_hint(path)}: {getattr(error, 'strerror', None) or error}"
        ) from None


def image_shape(path: str, layout: str) -> tuple[int, int, int]:
    width, height = _open_image(path).size
    return (3, height, width) if layout == "NCHW" else (height, width, 3)


def read_image(path: str, shape: tuple[int, ...], dtype: str, layout: str, mean: Any, std: Any) -> Array:
    from PIL import Image

    channels, height, width = shape[-3:] if layout == "NCHW" else (shape[-1], *shape[-3:-1])
    if channels not in (1, 3) or not height or not width or not {np.size(mean), np.size(std)} <= {1, channels}:
        raise InputError(f"an image, with its `mean` and `std`, does not fit {list(shape)} as {layout}")
    image = _open_image(path).convert("RGB" if channels == 3 else "L")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, channels)
    if is_float(dtype):  # An integer input takes the pixels as they are.
        pixels = (pixels / 255 - np.asarray(mean)) / np.asarray(std)
    return np.broadcast_to(pixels.transpose(2, 0, 1) if layout == "NCHW" else pixels, shape).copy()
