"""The nodes that a known failure's `op` and `when` are about."""

from collections.abc import Iterator

from suiterun.models.nodes import opsets_of, schema_of
from suiterun.models.signatures import ANY, formal_of, main_operand, settings_of
from suiterun.results import Condition, KnownBug
from suiterun.tensors.dtypes import name_of
from suiterun.tensors.protos import DTYPE_NAMES
from suiterun.triage.pieces import Pieces

_TYPE_KEYS = ("type", "dtype")
_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


def suspects_of(bug: KnownBug, pieces: Pieces, among: list[int]) -> list[int]:
    """A key of `when` holds for the nodes whose operator has it, and at least one must."""
    found: dict[int, dict[str, bool]] = {}
    for index in among:
        if pieces.graph.nodes[index].op_type in bug.ops:
            met = dict(_conditions(bug, pieces, index))
            # Of nodes that fail together, only one need have the type.
            if all(holds or (bug.together and name in _TYPE_KEYS) for name, holds in met.items()):
                found[index] = met
    has_every_key = all(any(met.get(name) for met in found.values()) for name in bug.when)
    has_every_op = {pieces.graph.nodes[index].op_type for index in found} == set(bug.ops)
    return list(found) if has_every_key and (has_every_op or not bug.together) else []


def _conditions(bug: KnownBug, pieces: Pieces, index: int) -> Iterator[tuple[str, bool]]:
    node = pieces.graph.nodes[index]
    schema = schema_of(node, opsets_of(pieces.graph.proto))
    given, defaults = settings_of(node, schema)
    formals = [formal_of(schema, position) for position in range(len(node.input))] if schema else []
    typed = {formal.type_str: name for formal, name in zip(formals, node.input, strict=False) if name}
    typed |= dict.fromkeys(_TYPE_KEYS, node.input[main_operand(node)]) if node.input else {}
    possible = {*schema.attributes, *(formal.name for formal in schema.inputs)} if schema else set(bug.when)
    for name, wanted in bug.when.items():
        if name in typed and name not in given:
            spelt = [str(item).removeprefix("tensor(").removesuffix(")") for item in _alternatives(wanted)]
            yield name, _type_of(typed[name], pieces) in [_ALIASES.get(item, item) for item in spelt]
        elif (name, wanted) == ("pads", ANY) and str(given.get("auto_pad")).startswith("SAME"):
            yield name, True
        elif name in possible:
            value = given.get(name, defaults.get(name))
            yield (
                name,
                value != defaults.get(name) if wanted == ANY else value == wanted or value in _alternatives(wanted),
            )


def _alternatives(wanted: Condition) -> list[str | int | float]:
    return wanted if isinstance(wanted, list) else [wanted]


def _type_of(name: str, pieces: Pieces) -> str | None:
    graph = pieces.graph
    if name in graph.model.facts.inputs:
        return graph.model.facts.inputs[name].dtype
    if name not in graph.producer:
        return next((DTYPE_NAMES.get(own.data_type) for own in graph.proto.graph.initializer if own.name == name), None)
    value = (pieces.right if pieces.judged_graph is graph else pieces.own).fetch([name])[-1][name]
    return name_of(value.dtype) if hasattr(value, "dtype") else None
