"""Whether a target compiles once for all shapes or once for each. It is decided here, before any compile."""

from typing import Literal

from suiterun.errors import some
from suiterun.models.facts import Facts
from suiterun.plan.space import Dimension
from suiterun.suite.targets import Target

# Operators that MIGraphX takes with a dynamic input. Those that compute on shapes are left out: they work
# in some graphs only, and the choice may not be revised after a failure.
_DYNAMIC_OPERATORS = """
    Abs Acos Acosh Add And ArgMax Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
    Constant Conv Cos Cosh Div Elu Equal Erf Exp Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater
    Identity InstanceNormalization LeakyRelu Less Log MatMul Max MaxPool Mean Min Mul Neg Not Or PRelu Pow
    Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round
    Sigmoid Sign Sin Sinh Softmax Sqrt Squeeze Sub Sum Tan Tanh Transpose Unsqueeze Xor
"""
MIGRAPHX_DYNAMIC = frozenset(_DYNAMIC_OPERATORS.split())
_COPIES_WORTH_A_CASE = 4


def compiles(target: Target) -> bool:
    """Whether it is told the sizes to come. A plugin is, since it may need them."""
    return target.backend not in ("onnxruntime", "onnx-reference") or target.provider == "tensorrt"


def shape_mode(
    target: Target, facts: Facts, spans: dict[str, Dimension], cases: int
) -> tuple[Literal["dynamic", "static"] | None, str | None]:
    if target.shapes == "static":
        return "static", "the target says `shapes: static`"
    if not compiles(target):
        return "dynamic" if spans else None, None
    varying = {name: span for name, span in spans.items() if span.low < span.high}
    if any(facts.inputs[name].shape is None for name in facts.required) and target.shapes == "auto":
        return "static", "an input has no declared rank"
    if not varying:
        return "static", "no dimension varies"
    if target.shapes == "dynamic":
        return "dynamic", "the target says `shapes: dynamic`"
    if target.backend == "migraphx" and (reason := _against_dynamic(target, facts, varying, cases)):
        return "static", reason
    return "dynamic", "one compile covers " + some(f"{name} {span.low}..{span.high}" for name, span in varying.items())


def _against_dynamic(target: Target, facts: Facts, varying: dict[str, Dimension], cases: int) -> str | None:
    if len(varying) > 1:
        return f"MIGraphX handles one varying dimension, and {some(varying)} vary"
    [(name, span)] = varying.items()
    if span.low == 0:
        return f"{name} may be 0, which MIGraphX's ranges cannot hold"
    if any((facts.inputs[feed].shape or ()).count(name) > 1 for feed in facts.required):
        return f"{name} is two axes of one input"
    if static_only := sorted(facts.operators.keys() - MIGRAPHX_DYNAMIC):
        return f"MIGraphX is not known to handle dynamic shapes in {some(static_only)}"
    copies = span.high - span.low + 1
    if target.device == "gpu" and copies > _COPIES_WORTH_A_CASE * cases:
        return f"MIGraphX would compile {copies} copies, one for each {name}, to run {cases} cases"
    return None
