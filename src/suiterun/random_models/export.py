"""Grows random graphs node by node, and writes them out as checked ONNX models.

python -P -m suiterun.random_models.export FOLDER SEED COUNT OP [OP...]
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from suiterun.random_models.builder import Builder, Chance, Node, Subgraph
from suiterun.random_models.patterns import CHAINS, LAYERS, PatternStep
from suiterun.random_models.source import BY_NAME, MAY_BE_EMPTY, OPERATORS, VERSION
from suiterun.random_models.values import FREE, TYPE_CODES, Value

# Up to the newest that the reference takes, in the oldest ONNX Runtime that suiterun installs with.
OPSETS = (13, 14, 15, 16, 17, 17, 17, 18, 18, 18, 19, 19, 20, 20, 21, 21, 22, 22, 23, 23, 24, 24, 25, 26)
FREE_SIZE_SHARE = 0.22
PATTERN_SHARE = 0.25
BRANCH_SHARE = 0.15
# How many operators are offered a value before one starts from a new input.
OFFERS = 30
# Graphs are valid by construction. Further attempts are for a release of onnx that is stricter.
ATTEMPTS = 5


@dataclass(frozen=True)
class GrownGraph:
    opset: int
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    constants: dict[str, NDArray[Any]]
    may_be_empty: bool


@dataclass(frozen=True)
class Move:
    """A way to lengthen a graph: one operator, or a pattern."""

    steps: tuple[PatternStep, ...]
    nodes: int


@dataclass(frozen=True)
class Menu:
    """What can be made of some operators at one opset. A single operator is listed as often as its weight."""

    names: tuple[str, ...]
    singles: list[Move]
    patterns: list[Move]


@lru_cache(maxsize=32)
def menu_of(operators: tuple[str, ...], opset: int) -> Menu:
    names = tuple(name for name in operators if BY_NAME[name].since <= opset)
    singles = [Move(((BY_NAME[name],),), 1) for name in names for _ in range(BY_NAME[name].weight)]
    chains = [tuple(tuple(each for each in step if each.name in names) for step in chain) for chain in CHAINS]
    patterns = [Move(chain, len(chain)) for chain in chains if all(chain)]
    patterns += [Move(((layer,),), len(used)) for layer, used in LAYERS if all(name in names for name in used)]
    return Menu(names, singles, patterns)


def grow_graph(seed: int, number: int, operators: Sequence[str], attempt: int = 0) -> GrownGraph:
    """Grows one graph. The order of the operators, and any repeats, make no difference."""
    chosen = tuple(sorted(set(operators)))
    unknown = [name for name in chosen if name not in BY_NAME]
    if unknown or not chosen:
        raise ValueError(f"cannot generate {', '.join(unknown) or 'a model of no operators'}")
    # As text, since Python seeds 1 and -1 alike. In hexadecimal, since it refuses to write a huge decimal.
    chance = Chance(f"{seed:x} {number:x} {attempt}")
    oldest = min(BY_NAME[name].since for name in chosen)
    opset = chance.one_of([opset for opset in OPSETS if opset >= oldest])
    menu = menu_of(chosen, opset)
    graph = Builder(chance, opset, menu.names)
    length = chance.integer(1, 3) if chance.happens(0.35) else chance.integer(4, 12)
    with_free_size = chance.happens(FREE_SIZE_SHARE)
    latest = None
    while len(graph.nodes) < length:
        if latest and chance.happens(BRANCH_SHARE):
            latest = chance.one_of([value for value in graph.reusable if not graph.is_new(value)])
        latest = _lengthen(graph, menu, latest, length - len(graph.nodes), with_free_size)
    return _finish(graph)


def _lengthen(graph: Builder, menu: Menu, operand: Value | None, room: int, with_free_size: bool) -> Value:
    chance = graph.chance
    patterns = [move for move in menu.patterns if move.nodes <= room] if chance.happens(PATTERN_SHARE) else []
    for offer in range(OFFERS):
        move = chance.one_of(patterns if patterns and offer < OFFERS // 4 else menu.singles)
        first = chance.one_of(move.steps[0])
        if operand is None or first.accepts(operand, graph.opset):
            break
    else:
        operand = None
    latest = first.add_to(graph, operand or first.new_operand(graph, with_free_size))
    for step in move.steps[1:]:
        fitting = [operator for operator in step if operator.accepts(latest, graph.opset)]
        if not fitting:
            break
        latest = chance.one_of(fitting).add_to(graph, latest)
    return latest


def _finish(graph: Builder) -> GrownGraph:
    # Now and then a value that a node reads is an output too, which a fusion must not swallow.
    outputs = [value for value in graph.computed if not graph.is_read(value) or graph.chance.happens(0.04)]
    inputs = [value for value in graph.inputs if graph.is_read(value)]
    read = {name for node in graph.nodes for name in node.reads}
    constants = {name: array for name, array in graph.constants.items() if name in read}
    return GrownGraph(graph.opset, graph.nodes, inputs, outputs, constants, graph.may_be_empty)


def make_model(seed: int, number: int, operators: Sequence[str]) -> onnx.ModelProto:
    """A model that passes ONNX's checker with strict shape inference, and has only these operators."""
    for attempt in range(ATTEMPTS):
        model = to_model(grow_graph(seed, number, operators, attempt))
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            refusal = error
        else:
            return model
    raise RuntimeError(f"ONNX's checker refused model {number} {ATTEMPTS} times: {refusal}") from refusal


def to_model(graph: GrownGraph) -> onnx.ModelProto:
    model = onnx.ModelProto(producer_name="suiterun", producer_version=f"generator {VERSION}")
    model.opset_import.add(domain="", version=graph.opset)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    if graph.may_be_empty and any(FREE in value.shape for value in graph.inputs):
        model.doc_string = MAY_BE_EMPTY
    model.graph.CopyFrom(_as_graph("generated", Subgraph(graph.nodes, graph.inputs, graph.outputs)))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in graph.constants.items())
    return model


def _as_graph(name: str, graph: Subgraph) -> onnx.GraphProto:
    proto = onnx.GraphProto(name=name, input=map(_declare, graph.inputs), output=map(_declare, graph.outputs))
    for node in graph.nodes:
        added = proto.node.add(name=node.name, op_type=node.operator, input=node.inputs, output=node.outputs)
        for key, value in node.attributes.items():
            written = _as_graph(f"{node.name}_{key}", value) if isinstance(value, Subgraph) else value
            added.attribute.append(helper.make_attribute(key, written))
    return proto


def _declare(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, TYPE_CODES[value.dtype], value.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write small, valid, random ONNX models, numbered from 0001.onnx.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("operators", nargs="+", choices=OPERATORS, metavar="operator")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, arguments.count + 1):
        model = make_model(arguments.seed, number, arguments.operators)
        (arguments.folder / f"{number:04}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
