"""Grows one graph, node by node. Each node is chosen to fit the values before it, so nothing is thrown away."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from suiterun.models.generating.builder import Builder, Node
from suiterun.models.generating.catalogue import BY_NAME
from suiterun.models.generating.chance import Chance
from suiterun.models.generating.patterns import CHAINS, LAYERS, PatternStep
from suiterun.models.generating.values import Value

OPSETS = (13, 14, 15, 16, 17, 17, 17, 17, 18, 18, 18, 18, 19, 19, 19, 20, 20, 21, 21)
FREE_SIZE_SHARE = 0.22
PATTERN_SHARE = 0.25
BRANCH_SHARE = 0.15
# How many operators are offered a value before one starts from a new input.
OFFERS = 30


@dataclass(frozen=True)
class GrownGraph:
    opset: int
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    constants: dict[str, NDArray[Any]]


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
    """The order of the operators, and any repeats, make no difference."""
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
    read = {name for node in graph.nodes for name in node.inputs}
    constants = {name: array for name, array in graph.constants.items() if name in read}
    return GrownGraph(graph.opset, graph.nodes, inputs, outputs, constants)
