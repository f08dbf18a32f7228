"""Spells out the padding that `auto_pad` stands for, so that a fault of padding is one bug however it is given."""

import onnx

from suiterun.models.graph import value_info_for
from suiterun.models.nodes import attributes
from suiterun.tensors.raw import Values

_WINDOWED = ("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool")


def with_explicit_pads(model: onnx.ModelProto, place: int, feeds: Values) -> onnx.ModelProto | None:
    """None unless that node pads by `auto_pad`, and its sizes are known."""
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
    """0 where one is not known."""
    sized = onnx.ModelProto.FromString(model.SerializeToString())
    for value in sized.graph.input:
        value.CopyFrom(value_info_for(value.name, [feeds[value.name]], sized=True))
    graph = onnx.shape_inference.infer_shapes(sized).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    found = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
    return found | {tensor.name: list(tensor.dims) for tensor in graph.initializer}
