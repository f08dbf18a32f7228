"""Rewrites a graph that computes in fp16 or bf16 so that it computes in fp32."""

import onnx
from onnx import TensorProto

from suiterun.backends.weights import subgraphs
from suiterun.conversion.narrow_weights import from_narrow_floats, read_tensor
from suiterun.conversion.restoring import Restorer

_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision")


def widen(graph: onnx.GraphProto, folder: str, restorer: Restorer | None) -> None:
    """Widens a graph in place. With no `restorer`, its weights stay narrow, and are cast when it is loaded."""
    readers = {name: node for node in reversed(graph.node) for name in node.input}

    def widened(tensor: TensorProto, name: str) -> TensorProto:
        weight = from_narrow_floats(name, readers.get(name), read_tensor(tensor, folder))
        return restorer.restore(weight, tensor.name) if restorer else onnx.numpy_helper.from_array(weight.values)

    for node in graph.node:
        for item in node.attribute:
            if item.name in _TYPE_ATTRIBUTES and item.i in _NARROW:
                item.i = TensorProto.FLOAT
            elif item.type == item.TENSOR and item.t.data_type in _NARROW:
                item.t.CopyFrom(widened(item.t, node.output[0]))
        for inner in subgraphs(node):
            widen(inner, folder, restorer)
    casts = []
    for tensor in [tensor for tensor in graph.initializer if tensor.data_type in _NARROW]:
        if restorer:
            tensor.CopyFrom(widened(tensor, tensor.name))
        else:
            casts.append(onnx.helper.make_node("Cast", [f"{tensor.name}/narrow"], [tensor.name], to=TensorProto.FLOAT))
            tensor.name += "/narrow"
    _prepend(graph, casts)
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _prepend(graph: onnx.GraphProto, casts: list[onnx.NodeProto]) -> None:
    made = {cast.output[0] for cast in casts}
    rewritten = onnx.GraphProto(node=[*casts, *graph.node], input=[own for own in graph.input if own.name not in made])
    del graph.node[:], graph.input[:]
    graph.node.extend(rewritten.node)
    graph.input.extend(rewritten.input)
