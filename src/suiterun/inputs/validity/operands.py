"""The table of operands that take only some values: by operator, then by position.

An operator's operands are settled in the order of its entry, so a rule may rely on those before it.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from suiterun.inputs.validity import index_rules, shape_rules
from suiterun.inputs.validity.index_rules import index_into, sequence_length
from suiterun.inputs.validity.needs import LEAST_POSITIVE, Need, NodeView
from suiterun.tensors.types import integer_bounds, is_float, is_integer

_NUMERAL = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")


class Rule(NamedTuple):
    what: str  # For a message. Empty for a function's own argument, whose values go on into its result.
    need: Callable[[NodeView], Need]


def _always(what: str, need: Need) -> Rule:
    return Rule(what, lambda _: need)


def _domain(low: float = -np.inf, high: float = np.inf, usual: tuple[float, float] | None = None) -> Rule:
    return _always("", Need(low, high, usual, role="data"))


def _base(node: NodeView) -> Need:
    """Returns the need for the base of a power. A negative number has whole powers only."""
    exponent = node.use.operands[1]
    if exponent.values is not None and not np.any(np.mod(exponent.values, 1)):
        return Need(nonzero=bool(np.min(exponent.values) < 0), role="data")
    return Need(role="data") if is_integer(exponent.dtype or "") else _POSITIVE.need(node)


def _castable(node: NodeView) -> Need:
    source, result = node.use.operands[0].dtype or "", node.attribute("to", "")
    if source == "string" and result != "string":
        return Need(
            together=lambda texts: all(map(_NUMERAL.fullmatch, texts)),
            propose=lambda random: random.integers(1, 9, node.length).astype(str),
        )
    low, high = integer_bounds(result)
    return Need(low - 0.999, high * (1 - 2.0**-24), role="data")


def is_undefined_cast(source: str, result: str) -> bool:
    """Whether ONNX leaves this cast undefined for some values."""
    return result != "string" if source == "string" else is_float(source) and is_integer(result)


def _zero_point(node: NodeView) -> Need:
    dtype = node.use.operands[node.use.position].dtype or ""
    return Need(0, 0) if dtype == "int32" or is_float(dtype) else Need(role="data")


def _attribute(name: str, default: int) -> Callable[[NodeView], int]:
    return lambda node: int(node.attribute(name, default))


_POSITIVE = _domain(LEAST_POSITIVE, usual=(0.05, 2))
_NOT_NEGATIVE = _domain(0, usual=(0.05, 2))
_DIVISOR = _always("", Need(nonzero=True, role="data"))
_SCALE = _always("scale", Need(LEAST_POSITIVE, usual=(0.02, 0.1)))
_SHARE = Need(0, 1, (0.1, 0.9))
_COUNT = _always("size", Need(0, usual=(1, 4)))
_LENGTH = _always("size", Need(1, usual=(1, 8)))
_SETTING = _always("settings", Need())
_AXES = Rule("axes", shape_rules.axes)
_QUANTIZED = {1: _SCALE, 2: Rule("zero point", _zero_point)}
_QUANTIZED_PRODUCT = {1: _SCALE, 4: _SCALE, 6: _SCALE}
_REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"


def _for_each(operators: str, rules: dict[int, Rule], prefix: str = "") -> dict[str, dict[int, Rule]]:
    return {prefix + name: rules for name in operators.split()}


OPERANDS: dict[str, dict[int, Rule]] = {
    # Indices, labels and lengths.
    **_for_each("Gather GatherElements", {1: Rule("indices", index_into(0, _attribute("axis", 0), signed=True))}),
    "GatherND": {1: Rule("indices", index_rules.gathered_points)},
    **_for_each("Scatter ScatterElements", {1: Rule("indices", index_rules.scattered_elements)}),
    "ScatterND": {1: Rule("indices", index_rules.scattered_points)},
    "TensorScatter": {2: Rule("indices", index_rules.cache_position)},
    "MaxUnpool": {1: Rule("indices", index_rules.unpooled_places), 2: Rule("shape", index_rules.unpooled_sizes)},
    "RoiAlign": {1: _SETTING, 2: Rule("indices", index_into(0, lambda _: 0))},
    "MaxRoiPool": {1: _SETTING},
    "RotaryEmbedding": {3: Rule("positions", index_into(1, lambda _: 0))},
    **_for_each("SequenceAt SequenceErase", {1: Rule("position", index_rules.place_in_sequence)}),
    "SequenceInsert": {2: Rule("position", index_rules.place_in_sequence)},
    **_for_each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", {1: Rule("labels", index_rules.class_label)}),
    **_for_each("GRU LSTM RNN", {4: Rule("lengths", sequence_length(0, _attribute("layout", 0)))}),
    "ReverseSequence": {1: Rule("lengths", sequence_length(0, _attribute("time_axis", 0)))},
    "Attention": {6: Rule("lengths", sequence_length(1, lambda _: -2))},
    "ai.onnx.ml.ArrayFeatureExtractor": {1: Rule("indices", index_into(0, lambda _: -1))},
    "com.microsoft.GatherBlockQuantized": {1: Rule("indices", index_into(0, _attribute("gather_axis", 0)))},
    "com.microsoft.RotaryEmbedding": {1: Rule("positions", index_into(2, lambda _: 0))},
    "com.microsoft.EmbedLayerNormalization": {
        position: Rule("ids", index_into(table, lambda _: 0)) for position, table in ((0, 2), (1, 4), (8, 3))
    },
    # Axes, sizes and counts.
    **_for_each(_REDUCTIONS, {1: Rule("axes", shape_rules.reduced_axes)}, prefix="Reduce"),
    "ReduceLogSum": {1: Rule("axes", shape_rules.reduced_axes), 0: _POSITIVE},
    **_for_each("CumSum CumProd LogCumSumExp", {1: _AXES}),
    "Squeeze": {1: Rule("axes", shape_rules.squeezed_axes)},
    "Unsqueeze": {1: Rule("axes", shape_rules.inserted_axes)},
    "Reshape": {1: Rule("shape", shape_rules.new_shape)},
    "Expand": {1: Rule("shape", shape_rules.expanded_shape)},
    "AffineGrid": {1: Rule("shape", shape_rules.grid_shape)},
    "Col2Im": {2: Rule("block shape", shape_rules.block_shape), 1: Rule("shape", shape_rules.image_shape)},
    "ConstantOfShape": {0: _COUNT},
    "CenterCropPad": {1: _LENGTH},
    "Tile": {1: _always("repeats", Need(0, usual=(1, 3)))},
    "Pad": {3: _AXES, 1: Rule("pads", shape_rules.pads)},
    **_for_each("Split SplitToSequence", {1: Rule("sizes", shape_rules.split_sizes)}),
    "Slice": {
        3: _AXES,
        4: _always("steps", Need(usual=(1, 2), nonzero=True)),
        1: Rule("starts", shape_rules.slice_starts),
        2: Rule("ends", shape_rules.slice_ends),
    },
    "TopK": {1: Rule("K", shape_rules.top_count)},
    "OneHot": {1: _always("depth", Need(1, usual=(10, 12))), 0: _SETTING},
    "Resize": {
        1: Rule("region or scales", shape_rules.resize_operand),
        2: Rule("scales", shape_rules.resize_scales),
        3: Rule("sizes", shape_rules.resize_sizes),
    },
    "Upsample": {1: Rule("scales", shape_rules.resize_scales)},
    "Range": {0: _SETTING, 1: _SETTING, 2: _always("step", Need(usual=(1, 2), nonzero=True))},
    "DFT": {2: Rule("axis", shape_rules.signal_axis), 1: _LENGTH},
    "STFT": {1: _LENGTH, 3: Rule("frame length", shape_rules.frame_length)},
    **_for_each("BlackmanWindow HammingWindow HannWindow", {0: _LENGTH}),
    "MelWeightMatrix": {
        **dict.fromkeys((0, 1, 2), _LENGTH),
        3: _always("lower edge", Need(0, usual=(0, 0.1))),
        4: _always("upper edge", Need(LEAST_POSITIVE, 0.5, (0.3, 0.5))),
    },
    "Loop": {0: _SETTING},
    "Trilu": {1: _SETTING},
    "NonMaxSuppression": {2: _COUNT, 3: _always("threshold", _SHARE), 4: _SETTING},
    "BitShift": {1: Rule("shift", index_rules.shift)},
    # Scales and shares.
    **_for_each("QuantizeLinear DequantizeLinear", _QUANTIZED),
    **_for_each("QuantizeLinear DequantizeLinear", _QUANTIZED, prefix="com.microsoft."),
    **_for_each("QLinearConv QLinearMatMul", _QUANTIZED_PRODUCT),
    **_for_each("QLinearAdd QLinearMul", _QUANTIZED_PRODUCT, prefix="com.microsoft."),
    **_for_each(
        "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax",
        {1: _SCALE, 3: _SCALE},
        prefix="com.microsoft.",
    ),
    "Dropout": {1: _always("ratio", _SHARE._replace(high=0.999))},
    "Bernoulli": {0: _always("probabilities", _SHARE)},
    # Domains.
    "Log": {0: _POSITIVE},
    "Log1p": {0: _domain(-0.99999)},
    "Sqrt": {0: _NOT_NEGATIVE},
    "BatchNormalization": {4: _NOT_NEGATIVE},
    "Acosh": {0: _domain(1, usual=(1.05, 4))},
    **_for_each("Acos Asin", {0: _domain(-1, 1)}),
    "Atanh": {0: _domain(-0.9999999, 0.9999999, (-0.95, 0.95))},
    "Pow": {0: Rule("", _base)},
    **_for_each("Div Mod", {1: _DIVISOR}),
    "Reciprocal": {0: _DIVISOR},
    **_for_each("Cast CastLike", {0: Rule("", _castable)}),
}
