"""The nudged and cut variants of one model, as small files that share one copy of its weights."""

import functools
import math
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from msgspec.structs import replace

from suiterun.backends.weights import all_nodes, all_tensors, embed, external_blocks, external_place, point_at
from suiterun.errors import InputError
from suiterun.graph.facts import Model
from suiterun.graph.nodes import in_execution_order, opsets_of
from suiterun.graph.reading import load_lazily, rankings_in
from suiterun.graph.weight_copies import DerivedModels
from suiterun.rounding import cutting
from suiterun.rounding.nudging import CoarseSteps, nudge_graph
from suiterun.rounding.traits import FLOAT_BITS, SMALL, WHOLE, Analysis, Trait, Traits, declared, is_whole
from suiterun.storage.cache import Cache
from suiterun.storage.files import File, digest_of
from suiterun.tensors.protos import value_type
from suiterun.tensors.rankings import Ranking
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array

_LEAST_OPSET = 10
_Result = TypeVar("_Result")
_Cuts = tuple[tuple[str, int, int], ...]  # Each tensor's name, type and rank.
_Rough = tuple[tuple[str, float], ...]  # Each approximate operator and its error.
_ALIGNMENT = 4096


class Nudged(NamedTuple):
    model: Model
    rankings: tuple[Ranking, ...]  # Their operands are further outputs.
    steps: CoarseSteps


class _Fed(NamedTuple):
    """What the nudges depend on, of the inputs."""

    names: frozenset[str]
    whole: frozenset[str]

    @classmethod
    def of(cls, feeds: Values) -> "_Fed":
        return cls(frozenset(feeds), frozenset(name for name, value in feeds.items() if is_whole(value)))


class Variants:
    """Makes and keeps the variants of one model. Its methods raise InputError for a graph that cannot be rewritten."""

    def __init__(self, model: Model, cache: Cache) -> None:
        self._model, self._cache, self._files = model, cache, DerivedModels(model, cache)
        self._nudged = functools.cache(self._make_nudged)
        self._exposed = functools.cache(self._make_exposed)
        self._cut = functools.cache(self._make_cut)

    def close(self) -> None:
        self._files.close()

    def nudged(self, feeds: Values, precision: str, rough: _Rough, at_cuts: Values) -> Nudged:
        """Returns the nudged graph. It is cut open first, if `at_cuts` has the values of tensors."""
        return self._nudged(_Fed.of(feeds), precision, rough, self._cuts_for(at_cuts))

    def exposing_cut_points(self, feeds: Values, precision: str) -> tuple[Model, list[str]]:
        return self._exposed(_Fed.of(feeds), precision)

    def cut_open(self, at_cuts: Values) -> Model:
        return self._cut(self._cuts_for(at_cuts))

    def has(self, name: str, value: object) -> bool:
        """Whether this graph makes a tensor of that name and kind, as a changed file may not."""
        trait = self._made.get(name)
        return bool(
            trait and isinstance(value, np.ndarray) and (trait.dtype in FLOAT_BITS) == (_type_of(value) in FLOAT_BITS)
        )

    @functools.cached_property
    def wiring(self) -> list[tuple[str, list[str], list[str]]]:
        return [(node.op_type, list(node.input), list(node.output)) for node in self._copy().graph.node]

    @staticmethod
    def feeds_at(cuts: Values) -> Values:
        return {cutting.given_name(name): value for name, value in cuts.items()}

    @functools.cached_property
    def _skeleton(self) -> bytes:
        """The model, with its large tensors outside it, its small ones inside, and its nodes in order."""
        proto = load_lazily(self._model.file.path)
        _gather_weights(proto, os.path.dirname(self._model.file.path), self._files.folder)
        self._cache.contents.confirm(self._model.file.paths())
        in_execution_order(proto.graph)
        return bytes(proto.SerializeToString())

    def _copy(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self._skeleton)

    @functools.cached_property
    def _made(self) -> Traits:
        """The traits of the tensors that the main graph's own nodes make."""
        own = {name for node in self._copy().graph.node for name in node.output}
        proto = _guarded(lambda: _inlined(self._copy()))
        inputs = _inputs(proto, _Fed(frozenset(self._model.facts.required), frozenset()))
        traits = Analysis(proto).of_graph(proto.graph, {}, inputs)
        return {name: trait for name, trait in traits.items() if name in own}

    def _cuts_for(self, at_cuts: Values) -> _Cuts:
        """Returns each cut's name, type and rank. A float has the width that it has in this graph."""
        own = {name: self._made[name].dtype for name in at_cuts}
        return tuple(
            (name, own[name] if own[name] in FLOAT_BITS else _type_of(value), value.ndim)
            for name, value in at_cuts.items()
        )

    def _cut_proto(self, cuts: _Cuts) -> onnx.ModelProto:
        proto = self._copy()
        cutting.cut_open(proto, {name: (dtype, rank) for name, dtype, rank in cuts})
        return proto

    def _make_cut(self, cuts: _Cuts) -> Model:
        proto = self._cut_proto(cuts)
        cutting.without_idle_casts(proto.graph, self._made)
        return self._save(proto)

    def _make_exposed(self, fed: _Fed, precision: str) -> tuple[Model, list[str]]:
        inlined = _guarded(lambda: _inlined(self._copy()))
        traits = Analysis(inlined).of_graph(inlined.graph, {}, _inputs(inlined, fed))
        names = [name for name in cutting.cut_points(inlined.graph, traits, precision) if name in self._made]
        proto = self._copy()
        cutting.expose(proto, [onnx.ValueInfoProto(name=name) for name in names])
        return self._save(proto), names

    def _make_nudged(self, fed: _Fed, precision: str, rough: _Rough, cuts: _Cuts) -> Nudged:
        proto = _guarded(lambda: _with_least_opset(_inlined(self._cut_proto(cuts))))
        inputs = _inputs(proto, fed)
        _keep_inputs(proto, inputs)
        rankings = rankings_in(proto.graph)
        ranked = {ranking.result for ranking in rankings}
        for node in proto.graph.node:  # So that a value's moves are its own, and not those of the order.
            for item in node.attribute if not ranked.isdisjoint(node.output) else ():
                item.i = 1 if item.name == "sorted" else item.i
        _without_seeds(proto)
        steps = _guarded(lambda: nudge_graph(proto, inputs, precision, dict(rough), ranked))
        operands = []
        for ranking in rankings:  # Under a name of their own, since one may be an input or an output already.
            [node] = [node for node in proto.graph.node if ranking.result in node.output]
            proto.graph.node.append(onnx.helper.make_node("Identity", node.input[:1], [ranking.operand]))
            operands.append(onnx.ValueInfoProto(name=ranking.operand))
        cutting.expose(proto, operands)
        return Nudged(self._save(proto), rankings, steps)

    def _save(self, proto: onnx.ModelProto) -> Model:
        path = self._files.save(proto.SerializeToString())
        inputs, outputs = (
            {value.name: value_type(value.type) for value in side} for side in (proto.graph.input, proto.graph.output)
        )
        digest = digest_of(path)
        return Model(File(path), replace(self._model.facts, digest=digest, inputs=inputs, outputs=outputs), digest)


def _guarded(rewrite: Callable[[], _Result]) -> _Result:
    try:
        return rewrite()
    except (
        RuntimeError,
        ValueError,
        LookupError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise InputError(f"its graph cannot be rewritten: {error}") from None


def _without_seeds(proto: onnx.ModelProto) -> None:
    """Removes the seeds, which would hide that an output depends on one runtime's generator."""
    for node in all_nodes(proto.graph.node):
        for seed in [item for item in node.attribute if item.name == "seed"]:
            node.attribute.remove(seed)


def _type_of(value: Array) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(value.dtype)


def _inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.inliner.inline_local_functions(proto) if proto.functions else proto


def _with_least_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    version = opsets_of(proto).get("")
    if version is None:
        proto.opset_import.add(domain="", version=13)
    elif version < _LEAST_OPSET:
        proto = onnx.version_converter.convert_version(proto, _LEAST_OPSET)
    proto.ir_version = max(proto.ir_version, 4)
    return proto


def _inputs(proto: onnx.ModelProto, fed: _Fed) -> dict[str, Trait]:
    return {
        value.name: declared(value, value.name in fed.whole) for value in proto.graph.input if value.name in fed.names
    }


def _keep_inputs(proto: onnx.ModelProto, names: Collection[str]) -> None:
    """Removes all other inputs, so that an initializer that is not fed becomes a constant."""
    for position in reversed(range(len(proto.graph.input))):
        if proto.graph.input[position].name not in names:
            del proto.graph.input[position]


def _gather_weights(model: onnx.ModelProto, source: str, folder: Path) -> None:
    """Moves large tensors into one file in `folder` and small ones into the graph, so that copies of it are cheap."""
    try:
        with open(folder / f"{folder.name}.weights", "xb") as stream:
            for tensor in all_tensors(model):
                if math.prod(tensor.dims) <= SMALL:
                    embed(tensor, source)
                elif tensor.data_type != onnx.TensorProto.STRING:
                    move_out(tensor, stream, source)
                    tensor.doc_string = WHOLE if _holds_whole_floats(tensor, folder) else ""
    except OSError as error:
        raise InputError(f"cannot copy its weights into the cache: {error.strerror}; see --cache-dir") from None


def move_out(tensor: onnx.TensorProto, stream: BinaryIO, folder: str = "") -> None:
    """Appends a tensor's values to a file of weights. An external tensor's are streamed from `folder`."""
    blocks: Iterable[bytes]
    if external_place(tensor):
        blocks = external_blocks(tensor, folder)
    else:
        if not tensor.HasField("raw_data"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
        blocks = [tensor.raw_data]
    offset = stream.seek(-stream.tell() % _ALIGNMENT, os.SEEK_CUR)
    length = sum(map(stream.write, blocks))
    stream.flush()
    point_at(tensor, os.path.basename(stream.name), offset, length)


def _holds_whole_floats(tensor: onnx.TensorProto, folder: Path) -> bool:
    """Whether a tensor holds only whole numbers, as a causal mask does. Real weights fail in their first block."""
    if tensor.data_type not in FLOAT_BITS:
        return False
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return all(is_whole(np.frombuffer(block, dtype)) for block in external_blocks(tensor, str(folder)))
