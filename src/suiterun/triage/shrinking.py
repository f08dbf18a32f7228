"""Finds the attributes, optional inputs and types that a submodel needs in order to fail."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from suiterun.graph import nodes
from suiterun.graph.cutting import value_info_for
from suiterun.graph.nodes import ANY, attributes, formal_of, main_operand, opsets_of, plain_value, reads_of, schema_of
from suiterun.results.bug_signature import kind_of
from suiterun.results.records import Condition
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, dtype_named, is_integer, name_of
from suiterun.triage.pieces import Pieces
from suiterun.triage.submodel import Submodel, answers_for, tried

_ONNX_TYPES = {"float32": "tensor(float)", "int32": "tensor(int32)"}
_TRANSPOSING = {"transA": 0, "transB": 1}  # Without it, that operand must be turned.
_REFUSALS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
_WINDOWED = ("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool")


class Shrinker:
    """Simplifies a failing submodel. `smallest` always fails, so the search may be stopped at any point."""

    def __init__(self, pieces: Pieces, submodel: Submodel) -> None:
        self._pieces, self._experiments, self.smallest = pieces, pieces.experiments, submodel
        self._kind = kind_of(submodel.seen.cause, submodel.seen.message)
        self._has_judge = self._must_be_valid = True
        self.needed: dict[str, Condition] = {}  # With the values that they had.
        self.needless: list[str] = []
        self.untested: set[str] = set()  # Without these the graph is not valid, or ends in some other way.
        self.simplest_type = ""

    def run(self) -> None:
        self._has_judge = self._judged(self.smallest) is not None
        self._must_be_valid = _is_valid(self.smallest.model)
        if not (self._has_judge or self._must_be_valid):
            return
        self._spell_out_pads()
        self._spell_out_cast()
        while self._drop_settings():  # Dropping one can let another go.
            self.needed = {}
        self._simplify_type()
        self._vary_cast()

    def _spell_out_pads(self) -> None:
        for place in range(len(self.smallest.model.graph.node)):
            if model := with_explicit_pads(self.smallest.model, place, self.smallest.feeds[-1]):
                self._fails(Submodel(model, self.smallest.feeds))

    def _spell_out_cast(self) -> None:
        """Turns a lone CastLike into a Cast, so that a fault of casting is one bug."""
        [node, *others] = self.smallest.nodes
        if node.op_type == "CastLike" and not others and (like := self.smallest.value_of(node.input[1])) is not None:
            model, code = _untyped_copy(self.smallest.model), onnx.helper.np_dtype_to_tensor_dtype(like.dtype)
            [cast] = [own for own in model.graph.node if own.op_type == "CastLike"]
            cast.CopyFrom(onnx.helper.make_node("Cast", node.input[:1], node.output, node.name, to=code))
            self._fails(_with_operands(self.smallest, model, {}))

    def _drop_settings(self) -> bool:
        dropped = len(self.needless)
        for place, node in enumerate(self.smallest.model.graph.node):
            for name, value in (
                [] if node.op_type == "Constant" else list(_optional_settings(node, self.smallest.model))
            ):
                verdict = self._fails(_without(self.smallest, place, name))
                self.untested.discard(name)
                if verdict:
                    is_attribute = any(own.name == name for own in node.attribute)
                    self.needless.append(f"the {'attribute' if is_attribute else 'input'} `{name}`")
                elif verdict is False:
                    self.needed[name] = value
                else:
                    self.untested.add(name)
        return len(self.needless) > dropped and bool(self.needed)

    def _simplify_type(self) -> None:
        node = self.smallest.nodes[0]
        operand = self.smallest.value_of(node.input[main_operand(node)]) if node.input else None
        own = "" if operand is None else name_of(operand.dtype)
        if own in ("", "float32", "string"):
            return
        # The reproducer keeps its type, since in another one it may fail on releases that get the model right.
        verdict = self._fails(
            _retyped(self.smallest, own, "float32"), adopts=operand is not None and operand.dtype.kind == "V"
        )
        if verdict:
            self.needless.append(f"the type {own}")
            return
        as_int32 = (
            self._fails(_retyped(self.smallest, own, "int32"), adopts=False)
            if is_integer(own) and own != "int32"
            else None
        )
        if verdict is False or as_int32 is False:
            self.needed["type"], self.simplest_type = own, "int32" if as_int32 else own

    def _vary_cast(self) -> None:
        """Tries other types in a Cast's `to`, since that attribute cannot be left out."""
        operators = [node.op_type for node in self.smallest.nodes]
        if operators[0] != "Cast" or not {*operators} <= {"Cast", "CastLike"}:
            return
        own = nodes.attribute(self.smallest.nodes[0], "to")
        others = [code for code in (onnx.TensorProto.INT32, onnx.TensorProto.FLOAT) if code != own]
        verdicts = {self._fails(_cast_to(self.smallest, code), adopts=False) for code in others}
        if False in verdicts and True not in verdicts:
            self.needed["to"] = own

    def _fails(self, candidate: Submodel | None, adopts: bool = True) -> bool | None:
        """Tries a candidate, and keeps it if it fails. Returns None where it is not valid, or ends in another way."""
        if candidate is None or (self._must_be_valid and not _is_valid(candidate.model)):
            return None
        if self._has_judge and not (candidate := self._judged(candidate)):
            return None
        candidate = tried(self._pieces, candidate)
        verdict = self._experiments.shows_failure(candidate.seen)
        if verdict and self._experiments.mismatch and kind_of("mismatch", candidate.seen.message) != self._kind:
            return None
        if (
            verdict
            and (fault := candidate.seen.fault)
            and (was := self.smallest.seen.fault)
            and fault.phase != was.phase
        ):
            return None
        self.smallest = candidate if verdict and adopts else self.smallest
        return verdict

    def _judged(self, submodel: Submodel) -> Submodel | None:
        expected = answers_for(self._pieces, submodel)
        if not expected:
            return None
        model = onnx.ModelProto.FromString(submodel.model.SerializeToString())
        for output in model.graph.output:
            output.CopyFrom(value_info_for(output.name, [values[output.name] for values in expected], sized=False))
        tolerances = {name: self._pieces.tolerance(name, value) for name, value in expected[-1].items()}
        return Submodel(model, submodel.feeds, expected, tolerances)


def _optional_settings(node: onnx.NodeProto, model: onnx.ModelProto) -> Iterator[tuple[str, Condition]]:
    schema = schema_of(node, opsets_of(model))
    for attribute in node.attribute:
        if schema is None or (attribute.name in schema.attributes and not schema.attributes[attribute.name].required):
            yield attribute.name, plain_value(attribute)
    may_never_end = node.op_type == "Loop"  # Without its count of trips, or its condition.
    for position, name in enumerate(node.input if schema and not may_never_end else ()):
        if name and formal_of(schema, position).option == onnx.defs.OpSchema.FormalParameterOption.Optional:
            yield formal_of(schema, position).name, ANY


def _without(submodel: Submodel, place: int, setting: str) -> Submodel | None:
    model, changed = _untyped_copy(submodel.model), {}
    node = model.graph.node[place]
    if found := next((index for index, own in enumerate(node.attribute, 1) if own.name == setting), None):
        if node.op_type == "Gemm" and setting in _TRANSPOSING and node.attribute[found - 1].i:
            changed[node.input[_TRANSPOSING[setting]]] = np.transpose
        del node.attribute[found - 1]
    else:
        node.input[[formal.name for formal in schema_of(node, opsets_of(model)).inputs].index(setting)] = ""
        while node.input and not node.input[-1]:
            del node.input[-1]
    return _with_operands(submodel, model, changed)


def _retyped(submodel: Submodel, old: str, new: str) -> Submodel | None:
    """The operands that share the main one's type constraint get the new type, if the operators take it."""
    model, changed = _untyped_copy(submodel.model), {}
    for node in submodel.nodes:
        if (schema := schema_of(node, opsets_of(model))) is None or not node.input:
            return None
        constraint = formal_of(schema, main_operand(node))
        if _ONNX_TYPES[new] not in constraint.types:
            return None
        for position, name in enumerate(node.input):
            value = submodel.value_of(name) if formal_of(schema, position).type_str == constraint.type_str else None
            if value is not None and name_of(value.dtype) == old:
                changed[name] = lambda tensor: tensor.astype(dtype_named(new))
    return _with_operands(submodel, model, changed)


def _cast_to(submodel: Submodel, type_code: int) -> Submodel:
    model = _untyped_copy(submodel.model)
    cast = next(node for node in model.graph.node if node.op_type == "Cast")
    next(attribute for attribute in cast.attribute if attribute.name == "to").i = type_code
    return Submodel(model, submodel.feeds)


def _untyped_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for output in copy.graph.output:
        output.ClearField("type")
    return copy


def _with_operands(
    submodel: Submodel, model: onnx.ModelProto, changed: Mapping[str, Callable[[Array], Array]]
) -> Submodel | None:
    """Returns the submodel with changed operands, and without the inputs and constants that nothing reads."""
    graph = model.graph
    read = {name for node in graph.node for name in reads_of(node)} | {value.name for value in graph.output}
    values = {name: submodel.value_of(name) for name in changed}
    if any(value is None for value in values.values()) or any(read.isdisjoint(node.output) for node in submodel.nodes):
        return None
    feeds = [
        {
            name: changed[name](value).copy() if name in changed else value
            for name, value in given.items()
            if name in read
        }
        for given in submodel.feeds
    ]
    for value in [value for value in graph.input if value.name in changed]:
        value.CopyFrom(value_info_for(value.name, [given[value.name] for given in feeds], sized=True))
    for tensor in [tensor for tensor in graph.initializer if tensor.name in changed]:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(changed[tensor.name](np.asarray(values[tensor.name])), tensor.name)
        )
    listed: Any
    for listed in (graph.input, graph.initializer):
        for index in reversed([index for index, item in enumerate(listed) if item.name not in read]):
            del listed[index]
    return Submodel(model, feeds)


def _is_valid(model: onnx.ModelProto) -> bool:
    with suppress(*_REFUSALS):
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        return True
    return False


def with_explicit_pads(model: onnx.ModelProto, place: int, feeds: Values) -> onnx.ModelProto | None:
    """Spells out a node's `auto_pad` if its sizes are known, so that a fault of padding is always one bug."""
    node = model.graph.node[place]
    given = attributes(node)
    if node.op_type not in _WINDOWED or given.get("auto_pad") not in ("SAME_UPPER", "SAME_LOWER"):
        return None
    sizes = _sizes_in(model, feeds)
    image, *weights = (sizes.get(name, [])[2:] for name in node.input)
    kernel = given.get("kernel_shape") or next(iter(weights), [])
    if not image or len(image) != len(kernel) or not all([*image, *kernel]):
        return None
    ones = [1] * len(image)
    axes = zip(image, kernel, given.get("strides", ones), given.get("dilations", ones), strict=False)
    totals = [max((size - 1) // stride * stride + (taps - 1) * gap + 1 - size, 0) for size, taps, stride, gap in axes]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    [attribute] = [own for own in changed.graph.node[place].attribute if own.name == "auto_pad"]
    attribute.CopyFrom(
        onnx.helper.make_attribute("pads", less + more if given["auto_pad"] == "SAME_UPPER" else more + less)
    )
    return changed


def _sizes_in(model: onnx.ModelProto, feeds: Values) -> dict[str, list[int]]:
    """Returns each tensor's sizes, with 0 for one that is not known."""
    sized = onnx.ModelProto.FromString(model.SerializeToString())
    for value in sized.graph.input:
        value.CopyFrom(value_info_for(value.name, [feeds[value.name]], sized=True))
    graph = onnx.shape_inference.infer_shapes(sized).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    found = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
    return found | {tensor.name: list(tensor.dims) for tensor in graph.initializer}
