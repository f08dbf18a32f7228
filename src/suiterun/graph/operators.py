"""What operators do to the values that they read. One that is in no table is taken to compute on all of them."""

import onnx

from suiterun.graph.nodes import attribute


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: These three hand on the values of their first input: in its shape, in its order, or picked and rearranged.
KEEPING_SHAPE = names("Cast CastLike Identity")
RESHAPING = names("Flatten Reshape Squeeze Unsqueeze")
REARRANGING = names("Expand Gather Slice Split Tile Transpose")
#: They move or select values, and round nothing.
_MOVING = (RESHAPING | REARRANGING) | names("""
    Abs CenterCropPad Clip Compress Concat ConcatFromSequence ConstantOfShape DepthToSpace Dropout EyeLike
    GatherElements GatherND GlobalMaxPool Identity Max MaxPool MaxUnpool Min Neg OneHot Optional OptionalGetElement Pad
    ReduceMax ReduceMin Relu ReverseSequence Scatter ScatterElements ScatterND SequenceAt SequenceConstruct
    SequenceErase SequenceInsert SpaceToDepth SplitToSequence ThresholdedRelu TopK Trilu Unique Where
""")
#: Their result jumps, and is exact for the operands that they are given.
_DECIDING = names("""
    ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Hardmax IsInf IsNaN Less LessOrEqual NonZero Round Sign
""")
#: They round to steps far coarser than a float's.
QUANTIZING = names("QuantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM QGemm QAttention")
_ALSO_JUMPING = names("TopK Unique ThresholdedRelu Shrink Mod NonMaxSuppression")
READING_SHAPES = names("Shape Size")
CONTROL_FLOW = names("If Loop Scan SequenceMap")
#: Whole numbers in give whole numbers out.
KEEPING_WHOLE = names("Add CumSum MatMul Mod Mul Range ReduceSum Sub Sum")
#: An operand's relative error is their result's, so one nudge serves both.
SCALING = names("Div Mul Reciprocal Sqrt")
MATRIX_PRODUCTS = names("Conv ConvTranspose Einsum FusedConv FusedMatMul Gemm MatMul")
LAYERS = MATRIX_PRODUCTS | names("AveragePool BatchNormalization GlobalAveragePool LayerNormalization Sigmoid Tanh")
RECURRENT = names("GRU LSTM RNN")
SUMMING = names("""
    GlobalAveragePool GlobalLpPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum
    ReduceSumSquare
""")
LOSSES = names("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
#: Each result takes in a sum along an axis, or over a whole channel.
SUMMING_AN_AXIS = names("""
    CumSum Einsum Gemm LayerNormalization LogSoftmax LpNormalization MatMul RMSNormalization Softmax
""")
SUMMING_A_CHANNEL = names("GroupNormalization InstanceNormalization MeanVarianceNormalization")
#: Runtimes approximate these to an absolute error, however near zero the result is.
APPROXIMATED = RECURRENT | names("Acos Asin Celu Cos Elu Erf Gelu LogSoftmax Mish Selu Sigmoid Sin Softplus Tanh")
ELEMENTWISE = (
    SCALING
    | (APPROXIMATED - RECURRENT - {"LogSoftmax"})
    | names("""
    Add BatchNormalization Cast Clip Exp HardSigmoid HardSwish LeakyRelu Log PRelu Pow Relu Sub Sum
""")
)
_ACCURACY_LEVELS = {2: "fp16", 3: "bf16", 4: "int8"}
#: Operands that are settings and not data.
_SETTINGS = {
    "DequantizeLinear": (1, 2),
    "MatMulNBits": (2, 3, 5),  # ONNX Runtime packs them with the weights, and gives zeros if they are not constant.
    "NonMaxSuppression": (2, 3, 4),
    "Pow": (1,),
    "QuantizeLinear": (1, 2),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Upsample": (1,),
}


def only_moves(node: onnx.NodeProto) -> bool:
    if node.op_type in ("Resize", "Upsample"):
        return bool(attribute(node, "mode", "nearest") == "nearest")
    return node.op_type in _MOVING and attribute(node, "reduction", "none") in ("none", "max", "min")


def decides(node: onnx.NodeProto) -> bool:
    return node.op_type in _DECIDING


def activation_precision(node: onnx.NodeProto) -> str | None:
    """The precision to which a MatMulNBits lets a runtime round its activations."""
    return _ACCURACY_LEVELS.get(attribute(node, "accuracy_level", 0)) if node.op_type == "MatMulNBits" else None


def quantizes(node: onnx.NodeProto) -> bool:
    return node.op_type in QUANTIZING or node.op_type.startswith("QLinear") or activation_precision(node) == "int8"


def jumps(node: onnx.NodeProto) -> bool:
    """Whether the least change of an operand can change its result by a step."""
    selects = any(selects_by(node, position) for position in range(len(node.input)))
    return decides(node) or quantizes(node) or node.op_type in _ALSO_JUMPING or selects


def is_setting(node: onnx.NodeProto, position: int) -> bool:
    return position in _SETTINGS.get(node.op_type, ())


def selects_by(node: onnx.NodeProto, position: int) -> bool:
    """Whether this operand only chooses among other values, so that an exact one leaves no doubt."""
    if node.op_type == "GridSample":
        return position == 1 and attribute(node, "mode", "linear") == "nearest"
    return position == 0 and node.op_type.startswith("TreeEnsemble")


def mixes_only_last_axes(node: onnx.NodeProto) -> bool:
    """Whether positions that differ in an earlier axis than the last two stay apart, or are weighted apart."""
    if node.op_type in ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"):
        return bool(attribute(node, "axis", -1) == -1)
    if node.op_type in SUMMING:
        return node.op_type.startswith("Global") or attribute(node, "axes") == [-1]
    return node.op_type in ELEMENTWISE or node.op_type in ("MatMul", "Gemm", "Conv")


def gives_positions_or_truths(node: onnx.NodeProto) -> bool:
    """Whether the node gives indices or booleans. The size of its operands then says nothing of its result."""
    return (decides(node) and node.op_type not in ("Ceil", "Floor", "Round")) or node.op_type == "NonMaxSuppression"
