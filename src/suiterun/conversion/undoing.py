"""Takes a converted file's roundings out, and saves the result as a model of its own."""

import math
import os
from typing import NamedTuple

import onnx

from suiterun.backends.weights import all_nodes, all_tensors, embed, external_place
from suiterun.conversion.dequantizing import Dequantizer, Range, without_unused
from suiterun.conversion.narrow_weights import CannotUndo
from suiterun.conversion.restoring import Restorer
from suiterun.conversion.sources import SourceWeights
from suiterun.conversion.widening import widen
from suiterun.graph.facts import Model
from suiterun.graph.nodes import node_label
from suiterun.graph.opening import open_model, outline_of
from suiterun.graph.outline import flattened
from suiterun.graph.reading import load_graph, load_lazily
from suiterun.graph.weight_copies import DerivedModels
from suiterun.rounding.traits import SMALL
from suiterun.rounding.variants import move_out
from suiterun.storage.cache import Cache

_DAMAGE = (ValueError, LookupError, TypeError)


class Undone(NamedTuple):
    model: Model
    restorer: Restorer  # It knows which weights are no rounding of their source.
    ranges: list[Range]


def undo(model: Model, source: Model | None, files: DerivedModels, cache: Cache) -> Undone:
    """Gives each narrow weight its source back, and drops all roundings. Raises CannotUndo.

    With no `source`, the weights keep the values that they stand for. The result has one file of weights.
    """
    proto, folder = flattened(load_lazily(model.file.path)), os.path.dirname(model.file.path)
    sources = (
        SourceWeights(flattened(load_lazily(source.file.path)), os.path.dirname(source.file.path)) if source else None
    )
    with open(files.folder / ("undone.weights" if source else "source.weights"), "xb") as stream:
        restorer = Restorer(sources, stream)
        ranges = _rewrite(proto, folder, restorer).ranges
        for tensor in all_tensors(proto):
            if external_place(tensor).get("location") == os.path.basename(stream.name):
                continue
            if math.prod(tensor.dims) > SMALL and tensor.data_type != onnx.TensorProto.STRING:
                move_out(tensor, stream, folder)
            else:
                embed(tensor, folder)
    cache.contents.confirm([*model.file.paths(), *(source.file.paths() if source else ())])
    return Undone(open_model(files.save(proto.SerializeToString()), cache), restorer, ranges)


def with_exact_activations(model: Model, files: DerivedModels, cache: Cache) -> Model:
    """Returns a file that computes in fp32, but whose weights are as small as they were. Raises CannotUndo."""
    proto = flattened(load_graph(model.file.path))
    _rewrite(proto, os.path.dirname(model.file.path), None)
    files.copy_weights(model.file.companions)
    return open_model(files.save(proto.SerializeToString()), cache)


def first_dynamic_quantization(model: Model) -> str:
    """Names the first node that takes one scale from a whole tensor."""
    nodes = enumerate(all_nodes(outline_of(model).model().graph.node))
    return next(
        f"{node_label(node, at)} ({node.op_type})" for at, node in nodes if node.op_type.startswith("DynamicQuantize")
    )


def _rewrite(proto: onnx.ModelProto, folder: str, restorer: Restorer | None) -> Dequantizer:
    dequantizer = Dequantizer(folder, restorer)
    try:
        dequantizer.rewrite(proto.graph)
        without_unused(proto.graph)
        widen(proto.graph, folder, restorer)
    except _DAMAGE as error:
        raise CannotUndo(f"its graph has an unusual form ({error})") from None
    proto.ir_version = max(proto.ir_version, 4)  # So that a new weight need not be an input.
    return dequantizer
