"""Finds the source of each narrow weight among the weights of the file that was converted, by content."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import onnx

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.conversion.narrow_weights import NarrowWeight, read_tensor
from suiterun.graph.nodes import attributes, constant_of
from suiterun.tensors.types import Array

_SAMPLED = 512  # Values of a weight, by which its source is chosen.
_FEW = 4  # So few values can match several constants, and then the name decides.
_MOST_STEPS = 1.05
_LAST_DIGITS = 2.0**-21  # What a quantizer's own arithmetic in fp32 may lose.
_LEAST_CLAMPED = 1e4  # ONNX Runtime's fp16 converter lowers a mask's -3.4e38 to this, or to fp16's largest.
_ROWS_AT_ONCE = 1 << 22


def constants_in(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Yields the initializers and the Constant nodes' values, those of subgraphs included."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.output and (value := constant_of(node)) is not None:
            yield node.output[0], value
        for inner in subgraphs(node):
            yield from constants_in(inner)


class Match(NamedTuple):
    """A narrow weight's nearest source."""

    name: str
    values: Array  # In the narrow weight's layout.
    steps: float  # The furthest that the narrow weight lies from it.
    beyond: int  # The values that lie more than a step from it.

    @property
    def is_rounding(self) -> bool:
        return not self.beyond


class _Candidate(NamedTuple):
    name: str
    tensor: onnx.TensorProto
    is_transposed: bool


class SourceWeights:
    """The float weights of the source file. Only one of them is read at a time."""

    def __init__(self, model: onnx.ModelProto, folder: str) -> None:
        self._folder, self._nodes = folder, list(all_nodes(model.graph.node))
        self._constants = dict(constants_in(model.graph))
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self._nodes:
            for name in node.input:
                self._readers[name].append(node)
        self._by_shape: dict[tuple[int, ...], list[_Candidate]] = defaultdict(list)
        for name, tensor in constants_in(model.graph):
            if tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
                self._by_shape[_squeezed(tensor.dims)].append(_Candidate(name, tensor, False))
                if len(shape := _squeezed(tensor.dims)) == 2:  # A Gemm's weights are transposed for a MatMul.
                    self._by_shape[shape[::-1]].append(_Candidate(name, tensor, True))
        self._samples: dict[tuple[int, ...], Array] = {}
        self._taken: set[str] = set()

    def _read(self, candidate: _Candidate) -> Array:
        values = read_tensor(candidate.tensor, self._folder).squeeze()
        return values.T if candidate.is_transposed else values

    def nearest(self, weight: NarrowWeight) -> Match | None:
        """Returns the nearest weight of the same shape, or None if there is none."""
        shape = _squeezed(weight.values.shape)
        if not (candidates := self._by_shape.get(shape)) or not weight.values.size:
            return None
        places = np.random.default_rng(0).permutation(_SAMPLED) * weight.values.size // _SAMPLED
        places = np.arange(weight.values.size) if weight.values.size <= _SAMPLED else places + places % 7
        places = places.clip(0, weight.values.size - 1)
        if shape not in self._samples:
            self._samples[shape] = np.stack([self._read(own).flat[places].astype(np.float32) for own in candidates])
        values, steps = (np.broadcast_to(own, weight.values.shape).flat[places] for own in (weight.values, weight.step))
        off = _steps_apart(values, self._samples[shape], steps, weight.is_quantized)
        with np.errstate(all="ignore"):
            distances = np.nan_to_num(np.abs(self._samples[shape] - values), nan=np.inf).mean(axis=1)

        def drawbacks(place: int) -> tuple[object, ...]:
            name, is_off = candidates[place].name, bool(off[place].max() > _MOST_STEPS)
            ties = name not in weight.name, not self._is_read_alike(name, weight), name in self._taken
            return (
                (is_off, *ties, distances[place])
                if values.size <= _FEW and not is_off
                else (is_off, distances[place], *ties)
            )

        best = candidates[min(range(len(candidates)), key=drawbacks)]
        self._taken.add(best.name)
        return _compared(weight, best.name, self._read(best).reshape(weight.values.shape))

    def _is_read_alike(self, name: str, weight: NarrowWeight) -> bool:
        return weight.reader is not None and any(own.op_type in weight.reader.op_type for own in self._readers[name])

    def clamp_after(self, op: str, weight: str | None) -> tuple[float, float] | None:
        """Returns the bounds of a Relu or Clip that follows the layer with this weight, or else any such operator."""
        layers = self._readers[weight] if weight else [node for node in self._nodes if node.op_type == op]
        for layer in layers:
            following = self._readers[layer.output[0]]
            if len(following) == 1 and (bounds := self._bounds_of(following[0])):
                return bounds
        return None

    def _bounds_of(self, node: onnx.NodeProto) -> tuple[float, float] | None:
        if node.op_type != "Clip":
            return (0.0, np.inf) if node.op_type == "Relu" else None
        given = attributes(node)
        for key, name in zip(("min", "max"), node.input[1:], strict=False):
            if name in self._constants:
                given[key] = read_tensor(self._constants[name], self._folder).item()
        return float(given.get("min", -np.inf)), float(given.get("max", np.inf))


def _squeezed(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _steps_apart(narrow: Array, source: Array, step: Array, is_quantized: bool) -> Array:
    with np.errstate(all="ignore"):
        errors = np.maximum(np.abs(source - narrow) - np.abs(source) * np.float32(_LAST_DIGITS), 0)
        is_same = (source == narrow) | (np.isnan(source) & np.isnan(narrow))
        if not is_quantized:
            is_same |= (np.abs(narrow) >= _LEAST_CLAMPED) & (
                source / np.sign(narrow) >= np.minimum(np.abs(narrow), 65504)
            )
        apart: Array = np.where(is_same, 0, np.nan_to_num(errors / step, nan=np.inf, posinf=np.inf))
    return apart


def _compared(weight: NarrowWeight, name: str, source: Array) -> Match:
    parts = [np.atleast_1d(own) for own in (weight.values, source, np.broadcast_to(weight.step, source.shape))]
    rows, steps, beyond = max(_ROWS_AT_ONCE * len(parts[0]) // source.size, 1), 0.0, 0
    for start in range(0, len(parts[0]), rows):
        narrow, own, step = (part[start : start + rows] for part in parts)
        apart = _steps_apart(narrow, own, step, weight.is_quantized)
        steps, beyond = max(steps, float(apart.max())), beyond + int(np.count_nonzero(apart > _MOST_STEPS))
    return Match(name, source, steps, beyond)
