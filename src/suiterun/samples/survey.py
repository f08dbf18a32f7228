"""Reads every sample once before anything runs, so that a bad one costs no night."""

import msgspec

from suiterun.samples.batches import SampleSet, read_batches
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build


class Survey(msgspec.Struct):
    shapes: dict[str, list[tuple[int, int]]] = {}  # For each input's axes, the least and the most in any batch.
    most_tokens: int = 0
    longest_lines: int = 0  # How many have that many.


def survey(samples: SampleSet, cache: Cache) -> Survey:
    """Raises InputError."""
    contents = [cache.contents.hold(path) for path in samples.paths()]
    key = digest_of("survey", own_build(), ascii(samples.without_paths()), contents)
    if (stored := cache.get(key)) is not None:
        return msgspec.json.decode(stored, type=Survey)
    found = Survey()
    for batch in read_batches(samples):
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
