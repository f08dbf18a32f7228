"""Rewrites a graph so that operands and results are nudged by about a rounding error.

A further input holds the pattern of nudges, so one load serves every draw, and a pattern of zeros changes nothing.
A result is nudged where it is made, so that all of its readers see the same values. Large weights are left as they
are: their errors are the same at every position, and a nudge for each channel of the other operand has that effect.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import onnx
from onnx import TensorProto

from suiterun.backends.weights import all_nodes, subgraphs
from suiterun.graph import operators
from suiterun.graph.nodes import attribute
from suiterun.rounding import noise
from suiterun.rounding.cutting import precision_changes
from suiterun.rounding.nudges import Nudge, grown, known_growth
from suiterun.rounding.precision import NUDGES, nudge_of
from suiterun.rounding.traits import UNKNOWN, Analysis, Trait, Traits, computes, is_cast, jumps
from suiterun.tensors.protos import DTYPE_NAMES

_MOST_SKIPPED_IN_A_ROW = 2
_ABSOLUTE_ERROR = NUDGES["fp32"] / 4
_COORDINATE_ERROR = NUDGES["fp32"] / 4
_RECURRENT_ROUNDINGS = 2
_INT8_ERROR = 1 / 190  # Of a tensor's largest value: between half a step and a whole one.


class CoarseSteps(NamedTuple):
    """Whether a graph has steps in it that are far coarser than the rounding around them."""

    can_jump: bool
    mixes_widths: bool
    computes_in_fp16: bool  # Near zero, its steps stay the same size however small the values get.


def nudge_graph(
    model: onnx.ModelProto, inputs: Traits, precision: str, rough: Mapping[str, float], judged_apart: Collection[str]
) -> CoarseSteps:
    """Nudges a model in place. `rough` has approximate operators' errors. Jumps of `judged_apart` do not count."""
    nudger = _Nudger(model, precision, rough, judged_apart)
    traits = nudger.analysis.of_graph(model.graph, {}, inputs)
    mixes_widths = bool(precision_changes(model.graph, traits))
    nodes = nudger.rewritten(model.graph, traits)
    _set_nodes(model.graph, nudger.writer.preamble + nodes)
    return CoarseSteps(nudger.can_jump, mixes_widths, nudger.computes_in_fp16)


def _set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    del graph.node[:]
    graph.node.extend(nodes)


class _Nudger:
    def __init__(
        self, model: onnx.ModelProto, precision: str, rough: Mapping[str, float], judged_apart: Collection[str]
    ) -> None:
        self.analysis = Analysis(model)
        self.writer = noise.NoiseWriter(model.graph, self.analysis.opsets[""])
        self.precision, self.rough, self.judged_apart = precision, rough, judged_apart
        self.can_jump = self.computes_in_fp16 = False

    def rewritten(self, graph: onnx.GraphProto, traits: Traits) -> list[onnx.NodeProto]:
        self.computes_in_fp16 |= any(own.dtype == TensorProto.FLOAT16 and not own.fixed for own in traits.values())
        return _Scope(self, graph, traits).rewritten()


class _Scope:
    """One graph or subgraph."""

    def __init__(self, nudger: _Nudger, graph: onnx.GraphProto, traits: Traits) -> None:
        self.nudger, self.writer, self.graph, self.traits = nudger, nudger.writer, graph, traits
        self.precision = nudger.precision
        self.outputs = {value.name for value in graph.output}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in all_nodes(graph.node):
            for name in node.input:
                self.readers[name].append(node)
        self.steering, self.scores = self._steering(), self._scores()
        self.skipped: dict[str, int] = {}  # A result that its reader's nudge stands for, and how many came before.
        self.nudged: dict[tuple[object, ...], str] = {}  # By an operand and the kind of nudge.

    def trait(self, name: str) -> Trait:
        return self.traits.get(name, UNKNOWN)

    def _steering(self) -> set[str]:
        """What is worked out from shapes and constants to become a size or a setting. Every runtime agrees on it."""
        steering: set[str] = set()
        for node in reversed(list(all_nodes(self.graph.node))):
            is_fixed = all(self.trait(name).fixed for name in node.output if name)
            steers = is_fixed and (jumps(node, self.traits) or not steering.isdisjoint(node.output))
            for position, name in enumerate(node.input):
                if self.trait(name).fixed and (steers or operators.is_setting(node, position)):
                    steering.add(name)
        return steering

    def _scores(self) -> set[str]:
        """The sums that a Softmax reads, and their terms, among which a mask may be."""
        scores: set[str] = set()
        for node in reversed(self.graph.node):
            hands_on = node.op_type in ("Add", "Sub", "Cast") or operators.only_moves(node)
            if node.op_type in ("Softmax", "LogSoftmax") or (hands_on and not scores.isdisjoint(node.output)):
                scores.update(node.input)
        return scores

    def rewritten(self) -> list[onnx.NodeProto]:
        outer_nodes, self.writer.nodes = self.writer.nodes, []
        for original in self.graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            for inner in subgraphs(node):
                traits = self.nudger.analysis.of_subgraph(original, inner, self.traits)
                _set_nodes(inner, self.nudger.rewritten(inner, traits))
            self._add(node, original)
        nodes, self.writer.nodes = self.writer.nodes, outer_nodes
        return nodes

    def _add(self, node: onnx.NodeProto, original: onnx.NodeProto) -> None:
        results = [self.trait(name) for name in node.output if name]
        is_exact = all(trait.fixed and trait.whole for trait in results)
        if is_exact or any(trait.is_large_constant for trait in results) or not self.steering.isdisjoint(node.output):
            self.writer.nodes.append(node)
            return
        can_jump = jumps(node, self.traits) and not all(trait.fixed for trait in results)
        self.nudger.can_jump |= can_jump and not any(name in self.nudger.judged_apart for name in node.output)
        is_arithmetic = computes(node, self.traits)
        if is_arithmetic and not is_cast(node):
            self._nudge_operands(node)
        elif can_jump and self.precision in ("fp16", "bf16"):  # There, even what is only read has been rounded.
            self._nudge_operands(node, constants=False)
        self.writer.nodes.append(node)
        for position, name in enumerate(original.output):
            if not self.trait(name).can_round:
                continue
            if self._is_int8_result(original) or (is_arithmetic and not self._is_nudged_later(name, original)):
                node.output[position] = self.writer.new_name()
                self._nudge_result(node.output[position], name, original)

    def _nudge_operands(self, node: onnx.NodeProto, constants: bool = True) -> None:
        operands = [self.trait(name) for name in node.input]
        is_elementwise = node.op_type in operators.ELEMENTWISE
        weights = next((trait for trait in operands if trait.is_large_constant and not is_elementwise), None)
        for position, (name, trait) in enumerate(zip(list(node.input), operands, strict=True)):
            left_alone = not trait.can_round or operators.is_setting(node, position) or (trait.fixed and not constants)
            if left_alone or operators.selects_by(node, position):
                continue
            is_factor = node.op_type in operators.MATRIX_PRODUCTS and position < 2
            if position == 0 and (inner := operators.activation_precision(node)):
                name = self._as_computed(name, trait, node, inner)
            elif is_factor and self.precision == "int8":
                name = self._quantized(name, trait)
            elif not (weights and trait.is_large_constant):
                name = self._as_read(name, trait, node)
                if is_factor and self.precision == "tf32":
                    name = self._relative(name, trait, NUDGES["tf32"], noise.EVERY_AXIS)
                if weights and not trait.fixed:
                    name = self._relative(
                        name, trait, self._weight_error(node, trait), _summed_axis(node, position, weights)
                    )
            node.input[position] = name

    def _size(self, trait: Trait) -> float:
        return nudge_of(DTYPE_NAMES[trait.dtype], self.precision)

    def _weight_error(self, node: onnx.NodeProto, trait: Trait) -> float:
        """Returns the nudge that stands for large weights and long sums. A sum's error stays where its terms cancel."""
        of_sums = NUDGES["fp64" if trait.dtype == TensorProto.DOUBLE else "fp32"]
        of_sums *= known_growth(node, self.traits) or 1
        return max(self._size(trait), of_sums, NUDGES["tf32"] if self.precision == "tf32" else 0)

    def _as_read(self, name: str, trait: Trait, node: onnx.NodeProto) -> str:
        """Nudges an operand as the node reads it, unless arithmetic made it and it has had its nudge already."""
        if node.op_type in ("Resize", "Upsample"):  # Its weights come from coordinates in fp32.
            nudge = Nudge(self.writer, name, trait)
            nudge.relative(self._size(trait))
            nudge.relative(nudge.times_longest_axis(_COORDINATE_ERROR))
            return nudge.finish()
        if trait.rounded:
            return name
        extent = noise.LAST_TWO_AXES if node.op_type in operators.ELEMENTWISE and not trait.fixed else noise.EVERY_AXIS
        return self._relative(name, trait, self._size(trait), extent)

    def _relative(self, name: str, trait: Trait, size: float, extent: noise.Extent) -> str:
        if (key := (name, size, extent)) not in self.nudged:
            nudge = Nudge(self.writer, name, trait)
            (nudge.relative_unless_masked if name in self.scores else nudge.relative)(size, extent)
            self.nudged[key] = nudge.finish()
        return self.nudged[key]

    def _quantized(self, name: str, trait: Trait) -> str:
        if (key := (name, "int8")) not in self.nudged:
            nudge = Nudge(self.writer, name, trait)
            nudge.absolute(nudge.share_of_largest(_INT8_ERROR))
            self.nudged[key] = nudge.finish()
        return self.nudged[key]

    def _as_computed(self, name: str, trait: Trait, node: onnx.NodeProto, precision: str) -> str:
        """The activations of a MatMulNBits, which a runtime may or may not round to `precision`."""
        if precision != "int8":
            return self._relative(name, trait, max(self._size(trait), NUDGES[precision]), noise.EVERY_AXIS)
        depth, block = (int(attribute(node, key, 1)) for key in ("K", "block_size"))
        nudge = Nudge(self.writer, name, trait)
        nudge.absolute_by_block(_INT8_ERROR, depth if depth % block else block)
        return nudge.finish()

    def _is_int8_result(self, node: onnx.NodeProto) -> bool:
        """Whether a quantizer would round it: a row of a table, or what a layer gives."""
        if self.precision != "int8" or (node.op_type == "Add" and node.output[0] in self.scores):
            return False
        if node.op_type == "Gather":
            table = self.trait(node.input[0])
            return table.dims is not None and len(table.dims) > 1
        joins_branches = node.op_type == "Add" and not any(self.trait(name).fixed for name in node.input)
        return joins_branches or node.op_type in operators.LAYERS

    def _is_nudged_later(self, name: str, node: onnx.NodeProto) -> bool:
        """Whether its one reader carries a relative error straight through. Each nudge costs a pass over memory."""
        in_a_row = 1 + max((self.skipped.get(operand, 0) for operand in node.input), default=0)
        is_short_sum = known_growth(node, self.traits) == 1
        is_plain = is_short_sum or node.op_type in operators.ELEMENTWISE - operators.APPROXIMATED
        is_plain &= node.op_type not in self.nudger.rough
        if name in self.outputs or len(self.readers[name]) != 1 or in_a_row > _MOST_SKIPPED_IN_A_ROW or not is_plain:
            return False
        [reader] = self.readers[name]
        others = [self.trait(other) for other in reader.input if other != name]
        adds_a_bias = is_short_sum and reader.op_type == "Add" and all(own.fixed and own.can_round for own in others)
        same_type = self.trait(reader.output[0]).dtype == self.trait(name).dtype
        if same_type and (reader.op_type in operators.SCALING or adds_a_bias):
            self.skipped[name] = in_a_row
        return name in self.skipped

    def _nudge_result(self, made: str, name: str, node: onnx.NodeProto) -> None:
        trait = self.trait(name)
        nudge = Nudge(self.writer, made, trait)
        extent = _mixed_axes(self.readers[name])
        if self._is_int8_result(node):
            nudge.absolute(nudge.share_of_largest(_INT8_ERROR, node.input[0] if node.op_type == "Gather" else ""))
        if error := self.nudger.rough.get(node.op_type):
            nudge.relative(error, extent)
            nudge.absolute(error, extent)
        if node.op_type in operators.APPROXIMATED and nudge.dtype != TensorProto.DOUBLE:
            nudge.absolute(_ABSOLUTE_ERROR, extent)
        if name in self.scores and node.op_type in ("Add", "Sub", "Cast"):
            nudge.relative_unless_masked(self._size(trait), extent)
        else:
            nudge.relative(self._result_size(made, node, trait, nudge.dtype), extent)
        nudge.finish(name)

    def _result_size(self, made: str, node: onnx.NodeProto, trait: Trait, dtype: int) -> float | str:
        """Returns a result's nudge, with room for the error inside the node. Sums are taken to be in fp32 or better."""
        size = self._size(trait)
        if node.op_type in operators.RECURRENT:
            return size * _RECURRENT_ROUNDINGS
        if size > NUDGES["fp32"]:
            return size
        growth = known_growth(node, self.traits)
        return size * growth if growth else grown(size, node, made, self.writer, dtype)


def _mixed_axes(readers: list[onnx.NodeProto]) -> noise.Extent:
    """Returns the axes along which a result's nudges must differ: the last two, and any that a reader mixes."""
    mixing = [node for node in readers if not operators.mixes_only_last_axes(node)]
    if not mixing:
        return noise.LAST_TWO_AXES
    # The rank is not known, so the axis before a Softmax's own is taken too, in case that is the last.
    starts = (attribute(node, "axis", 0) - 1 if node.op_type == "Softmax" else 0 for node in mixing)
    return noise.Extent(max(min(starts), 0))


def _summed_axis(node: onnx.NodeProto, position: int, weights: Trait) -> noise.Extent:
    """The axis of an operand that is summed against the weights."""
    if "Conv" in node.op_type and weights.dims and len(weights.dims) > 2:
        return noise.channels(len(weights.dims))
    return noise.LAST_AXIS if position == 0 and not attribute(node, "transA", 0) else noise.LAST_TWO_AXES
