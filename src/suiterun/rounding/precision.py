"""How far a value is nudged to stand for the rounding of each precision."""

#: Relative to the value. Each is several roundings, which leaves room for those inside one node.
NUDGES = {"fp64": 2.0**-49, "fp32": 2.0**-20, "tf32": 2.0**-9, "fp16": 2.0**-9, "bf16": 2.0**-6, "int8": 2.0**-7}
BY_TYPE = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
#: They hold for matrix products alone, and leave the rest in fp32.
_OF_PRODUCTS = ("tf32", "int8")
_COARSEST_LAST = ("fp32", "tf32", "fp16", "bf16", "int8")

#: The nudges of one draw are a pattern of this length, which is a prime so that no axis keeps step with it.
PATTERN_LENGTH = 4099
PATTERN_INPUT = "rounding/pattern"


def coarser(first: str, second: str) -> str:
    return max(first, second, key=_COARSEST_LAST.index)


def nudge_of(dtype: str, precision: str) -> float:
    """Returns the nudge for a tensor of this type, where a target or a model computes in `precision`."""
    own = NUDGES[BY_TYPE.get(dtype, "fp32")]
    return own if precision == "fp32" or precision in _OF_PRODUCTS else max(own, NUDGES[precision])
