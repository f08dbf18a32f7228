"""The tensors inside a model: finding them all, and reading those that are external or sparse."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

_GRAPH, _GRAPHS = onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if (kind := attribute.type) == _GRAPH:
            yield attribute.g
        elif kind == _GRAPHS:
            yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _node_tensors(function.node)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t
            elif attribute.type == onnx.AttributeProto.TENSORS:
                yield from attribute.tensors
        for graph in subgraphs(node):
            yield from _graph_tensors(graph)


def external_place(tensor: onnx.TensorProto) -> dict[str, str]:
    """Returns an external tensor's `location`, and perhaps `offset` and `length`. Other tensors have none."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return {}
    return {entry.key: entry.value for entry in tensor.external_data}


def point_at(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Makes a tensor external, with its values at this place."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def external_blocks(tensor: onnx.TensorProto, folder: str) -> Iterator[bytes]:
    place = external_place(tensor)
    with open(os.path.join(folder, place["location"]), "rb") as stream:
        start = stream.seek(int(place.get("offset", 0)))
        left = int(place.get("length", os.fstat(stream.fileno()).st_size - start))
        while block := stream.read(min(left, 1 << 24)):
            left -= len(block)
            yield block


def embed_external(model: onnx.ModelProto, folder: str) -> None:
    """Reads external weights into the model. onnx's own loader refuses links, which fill a hub's cache."""
    for tensor in all_tensors(model):
        embed(tensor, folder)


def embed(tensor: onnx.TensorProto, folder: str) -> None:
    if external_place(tensor):
        tensor.raw_data = b"".join(external_blocks(tensor, folder))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def dense_array(sparse: onnx.SparseTensorProto) -> NDArray[Any]:
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense
