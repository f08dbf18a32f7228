"""Operators that read an image between its pixels."""

from fractions import Fraction

from suiterun.random_models.builder import Attributes, Builder
from suiterun.random_models.operators import Operator, fixed_from
from suiterun.random_models.values import EXACT, FLOAT32, FREE, SHORT_FLOATS, Span, Value

HALF = Fraction(1, 2)
# Each is exact in float32.
SCALES = (HALF, Fraction(3, 4), Fraction(1), Fraction(3, 2), Fraction(2), Fraction(2), Fraction(3))
# Cubic weights add up to 1, but some are negative.
CUBIC_OVERSHOOT = 2.5


def may_round_either_way(old: int, new: int, coordinate_mode: str | None, nearest_mode: str | None) -> bool:
    """Whether a pixel lies just between two sources, by a ratio that floats cannot hold."""
    ratio = Fraction(old - 1, new - 1) if coordinate_mode == "align_corners" else Fraction(old, new)
    if ratio.numerator.bit_count() == 1 and ratio.denominator.bit_count() == 1:
        return False
    offset = 0 if coordinate_mode in ("align_corners", "asymmetric") else HALF
    step = 0 if nearest_mode in ("floor", "ceil") else HALF
    # Without an offset, the first pixel is at 0 by any ratio.
    return any(((place + offset) * ratio - offset) % 1 == step for place in range(0 if offset else 1, new))


def resize(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    old_sizes = x.sizes_from(2)
    by_sizes = (FREE not in x.shape or graph.opset >= 18) and chance.happens(0.4)
    # With a whole new length, `scales` and `sizes` mean the same. A length of 1 divides by zero in some modes.
    new_sizes = [
        chance.integer(2, 2 * old + 1)
        if by_sizes
        else chance.one_of([int(old * scale) for scale in SCALES if (old * scale).denominator == 1 and old * scale > 1])
        for old in old_sizes
    ]
    mode = chance.one_of((None, "nearest", "linear", "linear", "cubic"))
    symmetric = ["half_pixel_symmetric"] if graph.opset >= 19 else []
    coordinate_mode = chance.maybe("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", *symmetric)
    nearest_mode = chance.maybe("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    pairs = list(zip(old_sizes, new_sizes, strict=True))
    if mode in (None, "nearest") and any(may_round_either_way(*pair, coordinate_mode, nearest_mode) for pair in pairs):
        mode = "linear"
    attributes: Attributes = {"mode": mode, "coordinate_transformation_mode": coordinate_mode}
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": chance.maybe(-0.5, -0.75), "exclude_outside": chance.maybe(0, 1)}
    elif mode != "linear":
        attributes["nearest_mode"] = nearest_mode
    names_axes = graph.opset >= 18 and ((by_sizes and FREE in x.shape) or chance.happens(0.2))
    attributes["axes"] = [2, 3] if names_axes else None
    if by_sizes:
        operands = [x, None, None, graph.constant(new_sizes if names_axes else [x.size(0), x.size(1), *new_sizes])]
    else:
        scales = [new / old for old, new in pairs]
        operands = [x, None, graph.constant(scales if names_axes else [1, 1, *scales], "float32")]
    shape = (*x.shape[:2], *new_sizes)
    if mode in (None, "nearest"):
        return graph.add(name, operands, attributes, shape=shape, traits=x.traits & EXACT)
    span = Span.up_to(CUBIC_OVERSHOOT * x.span.magnitude) if mode == "cubic" else x.span
    return graph.add(name, operands, attributes, shape=shape, span=span)


def sample_grid(graph: Builder, name: str, x: Value) -> Value:
    chance = graph.chance
    image = (chance.integer(1, 4), chance.integer(1, 4))
    grid = graph.weights(x.dtype, (x.shape[0], *image, 2), magnitude=1.25, input_share=0.6)
    prefix = "bi" if graph.opset < 20 else ""
    attributes: Attributes = {
        "mode": chance.maybe(f"{prefix}linear", "nearest", f"{prefix}cubic"),
        "padding_mode": chance.maybe("zeros", "border", "reflection"),
        "align_corners": chance.maybe(0, 1, 1),
    }
    span = Span.up_to(CUBIC_OVERSHOOT * x.span.magnitude)
    return graph.add(name, [x, grid], attributes, shape=x.shape[:2] + image, span=span)


IMAGE = fixed_from(2, at_least=2)

OPERATORS = [
    Operator("Resize", resize, SHORT_FLOATS, (4, 4), IMAGE, most_values=120, weight=12),
    Operator("GridSample", sample_grid, FLOAT32, (4, 4), IMAGE, most_values=250, since=16, weight=3),
]
