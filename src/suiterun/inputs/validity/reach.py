"""How far each input's further draws may go before they leave what ONNX defines."""

import math
from collections import Counter, defaultdict

import onnx

from suiterun.graph import operators
from suiterun.graph.nodes import domain_of
from suiterun.graph.operators import names
from suiterun.spec.uses import Reach
from suiterun.tensors.types import integer_bounds, is_float, is_integer

#: A NaN has no place in their order.
_RANKING = names("ArgMax ArgMin GlobalMaxPool Hardmax MaxPool MaxRoiPool Sign TopK Unique")
#: Alone, they hand a NaN on. After arithmetic they are fused into it, and runtimes rightly differ.
_CLAMPING = names("Clip HardSigmoid HardSwish Max Min ReduceMax ReduceMin Relu Shrink ThresholdedRelu")
#: They turn floats into places or steps, or may be computed by a transform that spreads one value over its neighbours.
_FINITE_ONLY = operators.RECURRENT | names("""
    Conv ConvTranspose DFT DeformConv Det GridSample NonMaxSuppression Resize RoiAlign STFT Upsample
""")
#: The bits that each can add to an integer's magnitude, and how many factors it multiplies.
_GROWTH = {
    **dict.fromkeys(names("Abs Div Mod Neg"), (0.01, 0)),
    **dict.fromkeys(names("Add Sub"), (1, 0)),
    **dict.fromkeys(names("CumSum Mean ReduceL1 ReduceMean ReduceSum Scatter ScatterElements ScatterND Sum"), (12, 0)),
    **dict.fromkeys(names("Mul PRelu"), (0, 1)),
    **dict.fromkeys(names("ConvInteger Einsum Gemm MatMul MatMulInteger ReduceL2 ReduceSumSquare"), (12, 1)),
    **dict.fromkeys(names("CumProd Pow ReduceLogSumExp ReduceProd"), (64, 0)),
}
_BY_CONSTANT = names("Einsum Gemm MatMul Mul PRelu")
#: For each operator that reads quantized values: their position, and that of their zero point.
ZERO_POINTS = {
    "DequantizeLinear": {0: 2},
    **{op: {0: 2, 1: 3} for op in names("ConvInteger MatMulInteger")},
    **{op: {0: 2, 3: 5} for op in names("QGemm QLinearAdd QLinearConv QLinearMatMul QLinearMul")},
    **{op: {0: 2} for op in names("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid")},
}


class Reaches:
    def __init__(self) -> None:
        self._decides: dict[str, dict[str, str]] = defaultdict(dict)
        self._arithmetic: dict[str, Counter[str]] = defaultdict(Counter)  # On integers.
        self._least_bits: dict[str, int] = {}  # Of its types.
        self._usual: set[str] = set()
        self._no_nan: set[str] = set()
        self._finite: set[str] = set()
        self._in_floats: set[str] = set()
        self._zero_points: dict[str, int] = {}
        self._constant_bits: dict[str, float] = defaultdict(float)  # What constant operands add to an integer.

    def at_rule(self, op: str, what: str, dtype: str, inputs: frozenset[str], unruled: frozenset[str]) -> None:
        """Notes the inputs that reach an operand with a rule. The `unruled` ones reach it by no route."""
        for name in inputs if what else ():
            self._decides[name].setdefault(op, what)
        if what or not is_float(dtype) or op.startswith("Cast"):
            self._usual |= unruled

    def at_zero_point(self, inputs: frozenset[str], zero_point: int) -> None:
        self._zero_points = dict.fromkeys(inputs, zero_point) | self._zero_points

    def at_node(
        self, node: onnx.NodeProto, dtype: str, moved: frozenset[str], computed: frozenset[str], constant: float
    ) -> None:
        """Notes the inputs that reach a node. `constant` is the largest magnitude in its small constants, or 0."""
        op, computes, inputs = node.op_type, not operators.only_moves(node), moved | computed
        if op in _FINITE_ONLY or operators.quantizes(node) or domain_of(node):
            self._finite |= inputs
        elif op in _RANKING or op in _CLAMPING:
            self._finite |= computed
            self._no_nan |= moved if op in _RANKING else frozenset()
        if computes and is_float(dtype) and not op.startswith("Cast"):
            self._in_floats |= inputs
        if is_integer(dtype) and op in _GROWTH and (computes or op in ("Abs", "Neg")):
            self._usual |= inputs if op == "Pow" else frozenset()  # Its exponent may be a float.
            bits = integer_bounds(dtype)[1].bit_length()
            for name in inputs:
                self._arithmetic[name][op] += 1
                self._constant_bits[name] += math.log2(max(constant, 1)) if op in _BY_CONSTANT else 0
                self._least_bits[name] = min(self._least_bits.get(name, bits), bits)

    def repeated(self, inputs: frozenset[str]) -> None:
        self._least_bits |= dict.fromkeys(inputs & self._least_bits.keys(), 0)

    def of(self, name: str) -> Reach:
        return Reach(
            decides=self._decides[name],
            must_stay_usual=name in self._usual,
            takes_nan=name not in self._finite and name not in self._no_nan,
            takes_infinity=name not in self._finite,
            integer_bits=self._integer_bits(name) if name in self._least_bits else None,
            meets_floats=name in self._in_floats,
            zero_point=self._zero_points.get(name),
        )

    def _integer_bits(self, name: str) -> float:
        added = sum(_GROWTH[op][0] * times for op, times in self._arithmetic[name].items())
        factors = 1 + sum(_GROWTH[op][1] * times for op, times in self._arithmetic[name].items())
        room = self._least_bits[name] - added
        return min(room / factors, room - self._constant_bits[name])
