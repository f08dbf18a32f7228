"""Reads every sample once before anything runs, so that a bad one costs no night."""

import msgspec
import numpy as np

from suiterun.samples.batches import SampleSet, read_batches
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build
from suiterun.tensors.dtypes import Array


class Survey(msgspec.Struct):
    shapes: dict[str, list[tuple[int, int]]] = {}  # For each input's axes, the least and the most in any batch.
    most_tokens: int = 0
    longest_lines: int = 0  # How many have that many.
    has_padding: bool = False
    pads_on_left: bool = False  # Some padding comes before a token.
    are_all_alike: bool = True


def survey(samples: SampleSet, cache: Cache) -> Survey:
    """Raises InputError."""
    contents = [cache.contents.hold(path) for path in samples.paths()]
    key = digest_of("survey", own_build(), ascii(samples.without_paths()), contents)
    if (stored := cache.get(key)) is not None:
        return msgspec.json.decode(stored, type=Survey)
    found, first = Survey(), None
    for batch in read_batches(samples):
        if batch.tokens is not None:
            found.has_padding |= not batch.tokens.all()
            found.pads_on_left |= bool((batch.tokens[:, 1:] > batch.tokens[:, :-1]).any())
        for values in batch.unpadded if found.are_all_alike else ():
            first = first or values
            found.are_all_alike &= all(_is_same(value, first[name]) for name, value in values.items())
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


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
