"""Stacks samples into the batches that a model takes, one batch at a time.

`survey` reads them all once before anything runs, so that a bad sample does not cost a night.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from suiterun.compare.rows import Tag
from suiterun.errors import InputError, some
from suiterun.samples.labels import read_labels
from suiterun.spec.inputs import Padding, Sample, SampleSet
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build
from suiterun.tensors.files import fits, in_declared_width
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, ValueType, describe, dtype_named, is_float, name_of

PADDING_MASK = "attention_mask"


class Stacked(NamedTuple):
    samples: list[Tag]
    feeds: Values
    size: int  # As in Rows, as are the next two.
    real: int
    tokens: Array | None
    unpadded: list[Values]  # Each sample as it was read.


def read_batches(samples: SampleSet, start: int = 0, stop: int | None = None) -> Iterator[Stacked]:
    """Yields the batches of the samples from `start` to `stop`, counted from 0. Raises InputError."""
    stop = samples.count if stop is None else stop
    stream = samples.source.read(start)
    labels = (
        itertools.islice(read_labels(samples.labels.path, samples.classes), start, None) if samples.labels else iter(())
    )
    for first in range(start, stop, samples.batch):
        numbers = range(first + 1, min(first + samples.batch, stop) + 1)
        taken = list(itertools.islice(stream, len(numbers)))
        if len(taken) < len(numbers):
            raise InputError(f"{samples.source.files[0].path} has fewer samples than when this run began")
        tags = [
            Tag(number, sample.name, next(labels, sample.label)) for number, sample in zip(numbers, taken, strict=True)
        ]
        yield _stacked(samples, tags, taken)


def _stacked(samples: SampleSet, tags: list[Tag], taken: list[Sample]) -> Stacked:
    for tag, sample in zip(tags, taken, strict=True):
        if sample.values.keys() != samples.inputs.keys():
            raise InputError(f"{tag} has {some(sample.values)}, but the first sample has {some(samples.inputs)}")
    unpadded = [sample.values for sample in taken]
    rows = unpadded + unpadded[-1:] * (samples.batch - len(unpadded) if samples.fills_batch else 0)
    tokens = None
    if samples.padding:
        rows, tokens = _padded(rows, samples.padding)
    feeds = {name: _joined(name, declared, rows, tags) for name, declared in samples.inputs.items()}
    first_axes = {value.shape[:1] for value in feeds.values()}
    size = math.prod(first_axes.pop()) if len(first_axes) == 1 and first_axes != {()} else 0
    if tokens is None and size and PADDING_MASK in feeds and feeds[PADDING_MASK].ndim == 2:
        tokens = _marked_by(feeds[PADDING_MASK])
    return Stacked(tags, feeds, size, len(taken) if len(rows) > 1 else size, tokens, unpadded)


def _marked_by(mask: Array) -> Array | None:
    """Returns the positions that a mask marks as tokens.

    A mask that is added to scores marks them by 0, and gives None.
    """
    return mask != 0 if np.isin(mask, (0, 1)).all() and mask.any(axis=1).all() else None


def _padded(rows: list[Values], padding: Padding) -> tuple[list[Values], Array]:
    lengths = [next(iter(row.values())).shape[1] for row in rows]
    width = max(padding.length or 0, *lengths)
    positions = np.arange(width)[::-1] if padding.on_left else np.arange(width)
    tokens, values = positions < np.array(lengths)[:, None], padding.values or {}
    if padding.values is None and not tokens.all():
        alone = "" if padding.length else ", or leave out `batch`"
        raise InputError(f"the lines need padding, but the tokenizer names no token for it; give `pad_token`{alone}")

    def padded(name: str, value: Array, real: Array) -> Array:
        whole = np.full((1, width), values.get(name, 0), value.dtype)
        whole[0, real] = value[0]
        return whole

    pairs = zip(rows, tokens, strict=True)
    return [{name: padded(name, value, real) for name, value in row.items()} for row, real in pairs], tokens


def _joined(name: str, declared: ValueType, rows: list[Values], tags: list[Tag]) -> Array:
    first = rows[0][name]
    for tag, row in zip(tags, rows, strict=False) if len(rows) > 1 else ():
        if row[name].shape[:1] != (1,):
            raise InputError(f"{tag} has {name} as {describe(row[name])}, which is no batch of one; leave out `batch`")
        if row[name].shape != first.shape:
            shapes = f"{list(row[name].shape)}, and {tags[0]} {list(first.shape)}"
            raise InputError(f"{tag} gives {name} the shape {shapes}, so they cannot share a batch")
    joined = np.concatenate([row[name] for row in rows]) if len(rows) > 1 else first
    value: Array = in_declared_width(joined, declared.dtype)
    if declared.dtype and name_of(value.dtype) != declared.dtype and _is_zeros_and_ones(name, value, declared.dtype):
        value = value.astype(dtype_named(declared.dtype))
    if not fits(value, declared):
        raise InputError(f"{tags[0]} gives {name} as {describe(joined)}, but that input is {declared}")
    return value


def _is_zeros_and_ones(name: str, value: Array, wanted: str) -> bool:
    """Whether the values are a mask, which is the same in any type. Other whole numbers may be unscaled pixels."""
    may_be_mask = wanted != "string" and (not is_float(wanted) or "mask" in name.lower())
    return may_be_mask and value.dtype.kind in "biu" and bool(np.isin(value, (0, 1)).all())


class Survey(msgspec.Struct):
    shapes: dict[str, list[tuple[int, int]]] = {}  # For each input's axes, the least and the most in any batch.
    most_tokens: int = 0
    longest_lines: int = 0  # How many have that many.
    has_padding: bool = False
    pads_on_left: bool = False  # Some padding comes before a token.
    varying: set[str] = set()  # The inputs that are not the same in every sample.
    mixed: set[str] = set()  # Those that hold more than one value.

    @property
    def are_all_alike(self) -> bool:
        return not self.varying


def survey(samples: SampleSet, cache: Cache) -> Survey:
    """Reads every sample once, and returns what planning must know of them. Raises InputError."""
    contents = [cache.contents.hold(path) for path in samples.paths()]
    key = digest_of("survey", own_build(), ascii(samples.without_paths()), contents)
    if (stored := cache.get(key)) is not None:
        return msgspec.json.decode(stored, type=Survey)
    found, first = Survey(), None
    for batch in read_batches(samples):
        if batch.tokens is not None:
            found.has_padding |= not batch.tokens.all()
            found.pads_on_left |= bool((batch.tokens[:, 1:] > batch.tokens[:, :-1]).any())
        for values in batch.unpadded:
            first = first or values
            found.varying.update(
                [name for name in values.keys() - found.varying if not _is_same(values[name], first[name])]
            )
            found.mixed.update([name for name in values.keys() - found.mixed if _has_others(values[name], first[name])])
        for name, value in batch.feeds.items():
            spans = found.shapes.setdefault(name, [(size, size) for size in value.shape])
            spans[:] = [
                (min(low, size), max(high, size)) for (low, high), size in zip(spans, value.shape, strict=False)
            ]
        for length in batch.tokens[: batch.real].sum(axis=1).tolist() if batch.tokens is not None else ():
            if length > found.most_tokens:
                found.most_tokens, found.longest_lines = length, 0
            found.longest_lines += length == found.most_tokens
    cache.contents.confirm(samples.paths())
    cache.put(key, [msgspec.json.encode(found)])
    return found


def _has_others(value: Array, first: Array) -> bool:
    """Whether a tensor holds anything but the first sample's first value."""
    return not first.size or bool((value != first.flat[0]).any())


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
