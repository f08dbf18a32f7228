"""Reads how a preprocessor_config.json of Hugging Face's turns an image into a tensor."""

from typing import NamedTuple

import msgspec

from suiterun.errors import InputError
from suiterun.samples.tokenizer import decoded
from suiterun.tensors.images import Resizing

FILE_NAME = "preprocessor_config.json"
_CROPS_BELOW = 384  # From this size up, ConvNeXt's processor scales the whole image.


class _Size(msgspec.Struct):
    height: int | None = None
    width: int | None = None
    shortest_edge: int | None = None


class _Config(msgspec.Struct):
    size: int | _Size | None = None
    crop_size: int | _Size | None = None
    crop_pct: float | None = None
    resample: int = 2
    rescale_factor: float = 1 / 255
    image_mean: float | list[float] = 0
    image_std: float | list[float] = 1
    do_resize: bool = True
    do_center_crop: bool = False
    do_rescale: bool = True
    do_normalize: bool = True
    do_flip_channel_order: bool = False
    do_pad: bool | None = False
    image_processor_type: str = ""
    feature_extractor_type: str = ""


class Preprocessor(NamedTuple):
    size: tuple[int, int]  # The tensor's height and width.
    resizing: Resizing
    mean: float | list[float]  # For pixels in 0..1.
    std: float | list[float]


def read_preprocessor(path: str) -> Preprocessor:
    config = decoded(path, _Config, FILE_NAME)
    if config.do_flip_channel_order or config.do_pad or not config.do_resize or config.resample not in range(6):
        raise InputError(
            f"{path} pads, flips or does not resize; prepare such images yourself, and give them as an .npz"
        )
    size, scaled = _sizes(config, path)
    factor = 255 * (config.rescale_factor if config.do_rescale else 1)
    mean, std = (config.image_mean, config.image_std) if config.do_normalize else (0, 1)

    def scaled_down(values: float | list[float]) -> float | list[float]:
        return [own / factor for own in values] if isinstance(values, list) else values / factor

    return Preprocessor(size, Resizing(scaled, config.resample, rounds_down=True), scaled_down(mean), scaled_down(std))


def _sizes(config: _Config, path: str) -> tuple[tuple[int, int], int | tuple[int, int]]:
    """Returns the tensor's size, and the size or the shorter side to which the image is scaled before a crop."""
    size, crop = config.size, config.crop_size if config.do_center_crop else None
    is_shorter_side = config.crop_pct or (
        crop and "DeiT" not in config.image_processor_type + config.feature_extractor_type
    )
    shorter = size.shortest_edge if isinstance(size, _Size) else size if is_shorter_side else None
    if shorter and config.crop_pct:
        return (shorter, shorter), int(shorter / config.crop_pct) if shorter < _CROPS_BELOW else (shorter, shorter)
    scaled, cropped = shorter or _height_and_width(size), _height_and_width(crop)
    if not scaled or not (final := cropped or _height_and_width(None if shorter else size)):
        raise InputError(f"{path} gives images no one size; give `resize`, `mean` and `std` in its place")
    return final, scaled


def _height_and_width(size: int | _Size | None) -> tuple[int, int] | None:
    if isinstance(size, _Size):
        return (size.height, size.width) if size.height and size.width else None
    return (size, size) if size else None
