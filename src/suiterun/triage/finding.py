"""What triage has learnt of one failure, as data, and the sentences that report it.

The searches fill in `Clues` as they go, so a finding can be worded whenever the time runs out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec.structs import replace

from suiterun.errors import count, some
from suiterun.graph.cutting import Graph
from suiterun.results.bug_signature import conditions_in_words
from suiterun.results.records import Cause, Finding, Result
from suiterun.spec.space import Sizes, Space
from suiterun.text import agreeing, joined
from suiterun.triage.pieces import Trial


class StoredData(NamedTuple):
    """Why the model on the reference does not give the stored outputs."""

    state: Literal["stale", "model changed", "model changed, with no copy"]
    ran: dict[str, bool]  # For each runtime that was tried, whether it could run the model.


class Recurrence(NamedTuple):
    """What it takes to bring the failure about again."""

    needs: Literal["never", "earlier runs", "one sample", "its batch", "one step", "the state", "only drift"]
    run: str = ""  # The name of the sample, batch or step that fails.


class SmallestShape(NamedTuple):
    space: Space
    passing: list[tuple[str | None, Sizes]]  # The nearest smaller shapes that pass. See `passing_neighbours`.
    is_minimum: bool
    is_finished: bool
    larger_pass: Sizes | None


class FileDifference(NamedTuple):
    """How many nodes of the tested file have no twin in the reference's."""

    differing: int
    total: int
    only_weighted: bool


@dataclass
class Culprit:
    """The result of the search for a node. Nodes are known by their place in the graph."""

    nodes: list[int] = field(default_factory=list)  # One node, or a group that fails only together.
    trial: Trial | None = None
    amplifier: int | None = None  # Where rounding first leaves the tolerance, if no node is wrong.
    amplified_later_by: int | None = None  # The node's own error is within the tolerance until there.
    first_shows_at: int | None = None  # No group was found, but the failure needs this node.
    is_lost_by_cutting: bool = False
    problem: str = ""  # Why the tensors inside the graph could not be had.


@dataclass
class Clues:
    """All that triage has learnt. results.json stores `finding`, and has the other fields only in its summary."""

    finding: Finding
    is_intermittent: bool = False
    stored_data: StoredData | None = None
    recurrence: Recurrence | None = None
    known_nodes: tuple[str, ...] = ()  # A known failure explains these, but the rest fails too.
    shape: SmallestShape | None = None
    baked_batch: str | None = None
    needs_no_node: bool = False
    narrowed_type: str = ""  # The runtime cannot even copy values of this type.
    is_quantized: bool = False
    file_difference: FileDifference | None = None
    misled_node: int | None = None  # It fails only because its input is wrong.
    graph: Graph | None = None
    cause: Cause | None = None  # Of the failure that the culprit shows, which may not be the job's.
    culprit: Culprit = field(default_factory=Culprit)
    smallest_piece: tuple[int, int] | None = None  # The size and the last node of a piece that still fails.
    needless: list[str] = field(default_factory=list)  # Attributes, inputs and types that it also fails without.
    baseline: str = ""  # The target on which the smallest failing piece was seen to pass.
    reproducer: Literal["written", "both runs", "whole", "shared", "private", "passes"] | None = None
    reproducer_nodes: int = 0
    budget: float = 0.0

    @classmethod
    def about(cls, failure: Result, budget: float = 0.0) -> "Clues":
        return cls(Finding(failure.id, "", failure.dims, node=None, op=None, repro=None), budget=budget)

    def note(self, **learnt: object) -> None:
        self.finding = replace(self.finding, **learnt)


_ROLES = {
    "mismatch": "the first wrong node",
    "invariant": "the node at which it begins",
    "crash": "the node that kills the runtime",
    "timeout": "the node that does not finish",
    "unsupported": "the node that the runtime does not support",
    "fallback": "the node that the provider leaves to the CPU",
}
_RECURRENCES = {
    "never": "the failure did not come back in a new session, so it was not narrowed",
    "earlier runs": "{run} fails only after {earlier} in the same session",
    "one sample": "{run} fails on its own",
    "its batch": "it fails with {run} in one batch, and with none that was tried alone",
    "one step": "{run} fails on its own, given the right state",
    "the state": (
        "the error builds up in the state: {run} is the first that is off by more than rounding explains, "
        "its state included"
    ),
    "only drift": "no step is wrong on its own: rounding builds up in the state, beyond the tolerance",
}
_SETTINGS = {
    "optimization": "the optimization level {0}",
    "optimizer": "the optimizer {0}",
    "shapes": "{0} shapes",
    "threads": "more than one thread",
    "precision": "the precision {0}",
}
_REPRODUCERS = {
    "written": "the reproducer has {nodes}",
    "both runs": "the reproducer shows both runs",
    "whole": "the reproducer has the whole model",
    "shared": "it shares the reproducer of another model",
    "private": "a reproducer would hold the sample, so only the replay command writes one",
    "passes": "the cut-out model did not fail again on its own, so there is no reproducer",
}


def summary_of(clues: Clues) -> str:
    """Returns the sentences on the failure itself. The report for a runtime's authors quotes these."""
    return _as_paragraph([*_about_runs(clues), *_about_files(clues), *_about_nodes(clues), *_about_settings(clues)])


def finished(clues: Clues) -> Finding:
    """Returns the finding with its whole summary, which also tells of the reproducer and of the time."""
    sentences = []
    if clues.reproducer:
        sentences.append(_REPRODUCERS[clues.reproducer].format(nodes=count(clues.reproducer_nodes, "node")))
    if clues.finding.out_of_time:
        spent = f"its {clues.budget:.3g} s" if clues.budget > 0 else "the time for the whole run"
        sentences.append(f"Triage used up {spent}; --triage-budget gives it more")
    return replace(clues.finding, summary=f"{summary_of(clues)} {_as_paragraph(sentences)}".strip())


def _as_paragraph(sentences: list[str]) -> str:
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def _about_runs(clues: Clues) -> Iterator[str]:
    if clues.is_intermittent:
        yield "it comes and goes with the same inputs, so each experiment had several tries"
    if clues.stored_data:
        yield _about_stored_data(clues.stored_data)
    if found := clues.recurrence:
        yield _RECURRENCES[found.needs].format(run=found.run or "it", earlier=some(clues.finding.after))
    if clues.known_nodes:
        yield f"a known failure explains {some(clues.known_nodes)}, but the rest fails too"
    if clues.shape:
        yield _about_shape(clues.shape, clues.finding.dims)
    if clues.baked_batch:
        yield clues.baked_batch


def _about_stored_data(stored: StoredData) -> str:
    changed = "the model file has changed since its data was recorded"
    if stored.state == "model changed":
        return f"{changed}; the copy that was recorded still gives the stored outputs"
    if stored.state == "model changed, with no copy":
        return f"{changed}, and now gives other outputs; with no copy that runs, no node is named"
    tried = ", ".join(
        f"{name} {'differs from them too' if ran else 'cannot run it'}" for name, ran in stored.ran.items()
    )
    return (
        f"no reference reproduces the stored outputs ({tried}), so no node is named: "
        "they may be stale, or the tolerance too tight"
    )


def _about_shape(shape: SmallestShape, smallest: Sizes) -> str:
    name_of_case, name = shape.space.case_name, shape.space.case_name(smallest)
    edges = [
        f"from {axis}={smallest[axis]}; {sizes[axis]} passes" if axis else f"at {name}; {name_of_case(sizes)} passes"
        for axis, sizes in shape.passing
    ]
    if edges:
        words = f"fails {', and '.join(edges)}" + (f" (smallest: {name})" if "," in name else "")
    elif shape.is_minimum:
        words = f"fails even at the smallest shape, {name}"
    else:
        words = f"the smallest failing shape{'' if shape.is_finished else ' found in time'} is {name}"
    if shape.larger_pass is None:
        return words
    larger = name_of_case(shape.larger_pass)
    return f"{words}, and so does the larger {larger}" if edges else f"{words}, but {larger} passes"


def _about_files(clues: Clues) -> Iterator[str]:
    jumps = clues.finding.jumps[:3]
    if clues.is_quantized:
        listed = ", ".join(f"{jump.node} ({jump.op}, {jump.loss:.1%})" for jump in jumps)
        yield f"of the float model's layers, quantization loses most in {listed or 'none that it shares'}"
    elif found := clues.file_difference:
        listed = ", ".join(f"{jump.node} ({jump.op}, {jump.before:.2g} to {jump.after:.2g})" for jump in jumps)
        yield (
            f"most nodes{' with weights' * found.only_weighted} ({found.differing} of {found.total}) differ from the "
            f"reference's, so no one node is to blame; the relative error jumps most at {listed or 'no shared tensor'}"
        )


def _about_nodes(clues: Clues) -> Iterator[str]:
    if clues.needs_no_node:
        yield "no node is to blame: a graph that only hands on its inputs fails in the same way"
    if not (graph := clues.graph):
        return
    culprit, labels = clues.culprit, graph.labels

    def named(index: int) -> str:
        label, operator = labels[index], graph.nodes[index].op_type
        return label if label.startswith(f"{operator}#") else f"{label} ({operator})"

    if clues.misled_node is not None:
        yield f"{labels[clues.misled_node]} fails because what it is given is wrong"
    if len(culprit.nodes) == 1:
        yield f"{_ROLES.get(str(clues.cause), 'the node that fails')} is {named(culprit.nodes[0])}"
    elif culprit.nodes:
        yield f"it takes {len(culprit.nodes)} nodes together: {some(map(named, culprit.nodes), 8)}"
    elif culprit.amplifier is not None:
        yield (
            f"no node was found wrong on its own: {named(culprit.amplifier)} amplifies differences in its inputs "
            "that are within the tolerance"
        )
    elif clues.smallest_piece:
        yield f"it still shows in {clues.smallest_piece[0]} nodes, ending at {named(clues.smallest_piece[1])}"
    if culprit.problem:
        yield culprit.problem
    elif culprit.is_lost_by_cutting:
        yield "the failure does not survive cutting the graph, so no node is named"
    elif culprit.amplified_later_by is not None:
        yield f"its error is within the tolerance until {labels[culprit.amplified_later_by]} amplifies it"
    elif culprit.first_shows_at is not None:
        yield f"it first shows once {labels[culprit.first_shows_at]} is included"


def _about_settings(clues: Clues) -> Iterator[str]:
    origin = clues.finding.origin
    needs = [f"it needs {conditions_in_words(origin.when)}"] if origin and origin.when else []
    idle = list(dict.fromkeys(clues.needless))
    needless = [f"{some(idle, 8) if len(idle) > 8 else joined(idle)} {agreeing(len(idle), 'does', 'do')} not matter"]
    if origin and origin.core and len(origin.core) < len(origin.ops):
        yield f"of their operators, it needs only {joined(origin.core)}"
    if clues.narrowed_type:
        yield f"no operator is to blame: the runtime changes {clues.narrowed_type} values even when it copies them"
    else:
        yield from needs + needless * bool(idle)
    if settings := clues.finding.settings:
        yield f"it shows only with {_settings_in_words(settings)}"
    if clues.baseline:
        yield f"the same piece passes on {clues.baseline}"


def _settings_in_words(settings: dict[str, str]) -> str:
    parts = {name: _SETTINGS.get(name, "{1}: {0}").format(value, name) for name, value in settings.items()}
    if "optimizer" in parts and "optimization" in parts:
        parts["optimizer"] += f" (at {parts.pop('optimization')})"
    return joined(list(parts.values()))
