"""Finds the thresholds and categories by which a tree ensemble, or an encoder before it, splits each input column."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from suiterun.graph.nodes import attributes, constant_of
from suiterun.graph.operators import KEEPING_SHAPE, RESHAPING
from suiterun.spec.uses import Splits
from suiterun.tensors.protos import as_text
from suiterun.tensors.types import ValueType

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_CATEGORY_LISTS = ("cats_int64s", "cats_strings", "keys_int64s", "keys_strings", "keys_floats")
_SCALER = (("offset", 0), ("scale", 1))  # Its attributes, with their defaults.
_MOST_KEPT = 256  # For one column.


class _Column(NamedTuple):
    """An input's column, whose values reach a node as `scale * value + offset`."""

    input: str
    place: int
    scale: float = 1.0
    offset: float = 0.0


def splits_in(model: onnx.ModelProto, types: dict[str, ValueType], inputs: list[str]) -> dict[str, dict[int, Splits]]:
    """Returns the splits by input, and then by the column's place along the last axis."""
    tracer = _Columns(model.graph, types, inputs)
    found: dict[tuple[str, int], tuple[set[Any], set[Any]]] = defaultdict(lambda: (set(), set()))
    scaled, encoded = set[tuple[str, int]](), set[tuple[str, int]]()
    for node in model.graph.node:
        for place, tested in _splits_of(node, tracer).items():
            if column := tracer.source(node.input[0], place):
                key = column.input, column.place
                for kept, values in zip(found[key], tested, strict=True):
                    kept.update(own if isinstance(own, str) else (own - column.offset) / column.scale for own in values)
                scaled |= {key} if (column.scale, column.offset) != (1, 0) else set()
                encoded |= {key} if node.op_type.endswith("Encoder") else set()
    by_input: dict[str, dict[int, Splits]] = defaultdict(dict)
    for key, (thresholds, categories) in sorted(found.items()):
        if thresholds or categories:
            by_input[key[0]][key[1]] = Splits(
                _thinned(thresholds), _thinned(categories), key in scaled, key not in encoded
            )
    return dict(by_input)


def _thinned(values: set[Any]) -> tuple[Any, ...]:
    ordered = sorted(values, key=lambda own: (isinstance(own, str), own))
    places = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_KEPT)).round().astype(int)
    return tuple(ordered[place] for place in places)


def _splits_of(node: onnx.NodeProto, tracer: "_Columns") -> dict[int, tuple[list[Any], list[Any]]]:
    """Returns the thresholds and the categories for each column of a node's operand."""
    splits: dict[int, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    if node.op_type.startswith("TreeEnsemble"):
        for place, is_category, value in _tests_in(attributes(node)):
            splits[place][is_category].extend([value] if np.isfinite(value) else [])
    elif node.op_type in ("OneHotEncoder", "LabelEncoder"):
        given = attributes(node)
        listed = [
            as_text(own) if isinstance(own, bytes) else own for key in _CATEGORY_LISTS for own in given.get(key, ())
        ]
        for place in range(tracer.width(node.input[0]) or 1):
            splits[place][1].extend(own for own in listed if isinstance(own, str) or np.isfinite(own))
    return splits


def _tests_in(given: dict[str, Any]) -> Iterator[tuple[int, bool, float]]:
    """Yields each test of the trees: its column, whether it asks for a category, and its value."""

    def listed(*keys: str) -> list[Any]:
        value: Any = next((given[key] for key in keys if key in given), [])
        return list(onnx.numpy_helper.to_array(value).tolist() if isinstance(value, onnx.TensorProto) else value)

    members = iter(listed("membership_values"))  # A NaN ends each set.
    values = listed("nodes_values", "nodes_values_as_tensor", "nodes_splits")
    for place, written, value in zip(listed("nodes_featureids"), listed("nodes_modes"), values, strict=False):
        mode = as_text(written) if isinstance(written, bytes) else _MODES[written]
        if mode == "BRANCH_MEMBER":
            while not np.isnan(member := next(members, np.nan)):
                yield place, True, member
        elif mode != "LEAF":
            yield place, mode.endswith(("_EQ", "_NEQ")), value


class _Columns:
    """Follows a column back to an input, through what converters put before the trees."""

    def __init__(self, graph: onnx.GraphProto, types: dict[str, ValueType], inputs: list[str]) -> None:
        self._types, self._inputs = types, inputs
        self._producers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {node.output[0]: value for node in graph.node if (value := constant_of(node)) is not None}

    def width(self, name: str) -> int | None:
        shape = self._types[name].known_sizes if name in self._types else None
        return (shape[-1] if len(shape) > 1 else 1) if shape else None

    def source(self, name: str, place: int) -> _Column | None:
        if name in self._inputs:
            return _Column(name, place)
        if not (node := self._producers.get(name)) or not node.input:
            return None
        op, operand, given = node.op_type, node.input[0], attributes(node)
        if op in KEEPING_SHAPE or op == "Imputer" or (op in RESHAPING and self.width(operand) == self.width(name)):
            return self.source(operand, place)
        if op == "Scaler" and (column := self.source(operand, place)):
            shift, scale = (np.resize(given.get(key, [usual]), place + 1)[place].item() for key, usual in _SCALER)
            return (
                column._replace(scale=column.scale * scale, offset=(column.offset - shift) * scale) if scale else None
            )
        if op == "ArrayFeatureExtractor" or (op == "Gather" and given.get("axis") in (1, -1)):
            picked = self._constants.get(node.input[1])
            return self.source(operand, int(onnx.numpy_helper.to_array(picked).flat[place])) if picked else None
        return self._in_a_part(node, place) if op == "Concat" and given.get("axis") in (1, -1) else None

    def _in_a_part(self, node: onnx.NodeProto, place: int) -> _Column | None:
        for part in node.input:
            if (width := self.width(part)) is None:
                return None
            if place < width:
                return self.source(part, place)
            place -= width
        return None
