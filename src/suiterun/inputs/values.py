"""Makes a job's inputs. Values depend on the seed, the input's name, its shape and the draw alone."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from suiterun.errors import InputError
from suiterun.expressions import evaluate
from suiterun.spec.inputs import InputRule
from suiterun.suite.keys import Kind
from suiterun.tensors.files import read_fitting
from suiterun.tensors.images import read_image
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, dtype_named, integer_bounds, is_float, is_integer

_WORDS = np.array(["alpha", "Beta", "gamma ray", "", "δέλτα", "42", "the", "naïve", "Z"], dtype=object)
_SEQUENCE_LENGTH = 3
_SMALL = 4096


def default_rule(name: str, dtype: str, table_size: int | None) -> tuple[Kind, Any]:
    if not is_float(dtype) and dtype != "string" and "mask" in name.lower():
        return "mask", None
    if not is_integer(dtype):
        return "range", (0, 1) if dtype == "bool" else (-1, 1)
    largest = integer_bounds(dtype)[1]
    return "range", (0, min(table_size - 1, largest)) if table_size else (1, min(9, largest))


def make_inputs(rules: dict[str, InputRule], dims: Mapping[str, int], seed: int, draw: int) -> Values:
    feeds = {}
    for name, rule in rules.items():
        shape = rule.sizes(dims)
        try:
            feeds[name] = _wrapped(rule, rule.type.wrappers, shape, dims, f"{seed}|{name}|{shape}", draw)
        except (InputError, ValueError, OverflowError, MemoryError) as error:
            raise InputError(f"input {name}: {error}") from None
    return feeds


def _wrapped(
    rule: InputRule, wrappers: tuple[str, ...], shape: tuple[int, ...], dims: Mapping[str, int], key: str, draw: int
) -> Any:
    if rule.file and rule.kind == "file":
        return read_fitting(rule.file.path, rule.type, shape)
    if not wrappers or wrappers[0] == "sparse":
        return _tensor(rule, shape, dims, key, draw)
    if wrappers[0] == "optional":
        return _wrapped(rule, wrappers[1:], shape, dims, key, draw)
    items = [_wrapped(rule, wrappers[1:], shape, dims, f"{key}|{index}", draw) for index in range(_SEQUENCE_LENGTH)]
    if wrappers[0] == "sequence":
        return items
    return dict(zip(_WORDS.tolist() if rule.type.key_dtype == "string" else range(1, 9), items, strict=False))


def _tensor(rule: InputRule, shape: tuple[int, ...], dims: Mapping[str, int], key: str, draw: int) -> Array:
    name = rule.type.dtype or "float32"
    if rule.file:
        return convert(read_image(rule.file.path, shape, name, rule.argument), name)
    if rule.kind in ("fill", "value"):
        is_expression = rule.kind == "fill" and isinstance(rule.argument, str) and name != "string"
        value = convert(evaluate(rule.argument, dims) if is_expression else rule.argument, name)
        if value.ndim and value.shape != shape:
            raise InputError(f"`value` has shape {list(value.shape)}, but this case needs {list(shape)}")
        return value if value.ndim else np.full(shape, value, value.dtype)
    if rule.kind == "arange":
        start = evaluate(str(rule.argument), dims)
        counted = convert(np.arange(start, start + (shape[-1] if shape else 1)), name)
        return np.broadcast_to(counted, shape).copy() if shape else counted.reshape(())
    make = _remembered if math.prod(shape) <= _SMALL else _random
    return make(rule.kind, tuple(rule.argument or ()), name, shape, key, draw)


def generator_for(key: str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(xxhash.xxh3_128_intdigest(key.encode())))


def _random(kind: Kind, pair: tuple[float, ...], name: str, shape: tuple[int, ...], key: str, draw: int) -> Array:
    random = generator_for(f"{key}|{draw}")
    if name == "string":
        return np.asarray(_WORDS[random.integers(len(_WORDS), size=math.prod(shape))]).reshape(shape)
    if kind == "mask":
        return _prefix_mask(random, shape).astype(dtype_named(name))
    if is_float(name):
        return _floats(random, kind, pair, shape, name)
    return _integers(random, kind, pair, shape, name, draw)


# In a sweep, an input keeps its shape while other dimensions vary, and seeding costs more than a small run.
_remembered = functools.lru_cache(maxsize=2048)(_random)


def _floats(
    random: np.random.Generator, kind: Kind, pair: tuple[float, ...], shape: tuple[int, ...], name: str
) -> Array:
    first, second = pair
    complex_ = name.startswith("complex")
    working: Any = np.float64 if name in ("float64", "complex128") or abs(second - first) > 1e38 else np.float32
    size = math.prod(shape) * (2 if complex_ else 1)
    values: Array
    if kind == "normal":
        values = random.standard_normal(size, working)
        values *= second
        values += first
    else:
        values = random.random(size, working)
        values *= second - first
        values += first
        np.clip(values, first, second, out=values)
    if complex_:
        values = values[::2] + 1j * values[1::2]
    elif name == "float8_e8m0fnu":  # It has no sign.
        values = np.abs(values)
    return values.astype(dtype_named(name), copy=False).reshape(shape)


def _integers(
    random: np.random.Generator, kind: Kind, pair: tuple[float, ...], shape: tuple[int, ...], name: str, draw: int
) -> Array:
    first, second = pair
    size, dtype = math.prod(shape), dtype_named(name)
    if kind == "normal":
        return np.rint(random.normal(first, second, size)).clip(*integer_bounds(name)).astype(dtype).reshape(shape)
    low, high = math.ceil(first), math.floor(second)
    values: Array = random.integers(low, high, size, dtype if dtype.kind in "iu" else np.int8, endpoint=True)
    # Both ends are where the faults are: a table's last row, and the other branch of a condition.
    if size >= 8 or (name == "bool" and size >= 2):
        first_place = int(random.integers(size))
        values[first_place], values[(first_place + 1 + random.integers(size - 1)) % size] = low, high
    elif name == "bool":
        values[:] = low if draw % 2 else high
    return values.astype(dtype, copy=False).reshape(shape)


def _prefix_mask(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    if len(shape) < 2 or 0 in shape:
        return np.ones(shape, bool)
    lengths = random.integers(1, shape[-1], math.prod(shape[:-1]), endpoint=True)
    lengths[0] = shape[-1]
    mask: Array = np.arange(shape[-1]) < lengths[:, None]
    return mask.reshape(shape)


def convert(written: Any, name: str) -> Array:
    """Values from a suite or a file as the named type, refusing those that it cannot hold."""
    dtype = dtype_named(name)
    items = written if isinstance(written, np.ndarray) else np.array(written, dtype=object)
    allowed = (str,) if name == "string" else (int, float)
    if items.dtype == object and not all(isinstance(item, allowed) for item in items.flat):
        raise InputError(f"expected {'text' if name == 'string' else 'numbers'}, in lists of equal length")
    if name != "string" and not is_float(name):
        low, high = integer_bounds(name)
        wrong = next((item for item in items.flat if not low <= item <= high or item != int(item)), None)
        if wrong is not None:
            raise InputError(f"{name} cannot hold {wrong}")
        return items.astype(dtype if dtype.kind in "biu" else np.int8).astype(dtype)
    return items.astype(np.float64 if items.dtype == object and name != "string" else items.dtype).astype(dtype)
