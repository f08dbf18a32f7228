"""Finds the first wrong node by cutting the graph.

Prefixes of the graph are run whole, so fusions inside them survive, until one that fails and one that
passes differ by a single node. That node is blamed only if it also fails alone, fed the right values.
If it does not, either it merely amplifies rounding from upstream, or the fault needs several nodes.
"""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from suiterun.invariants.sameness import largest_error
from suiterun.triage.finding import Culprit
from suiterun.triage.pieces import NOT_RUN, Pieces, Trial
from suiterun.triage.searches import boundary

_LARGEST_GROUP = 8
_REFUSALS = ("load", "unsupported", "run")
_COMPARABLE = 16  # Times. An error that is this much smaller than another may still be of its making.


class NodeSearch:
    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.graph = pieces, pieces.graph
        self.culprit = Culprit()  # The best answer so far, whenever the time runs out.

    def run(self, outputs: list[str], left_out: Collection[int] = ()) -> None:
        """Searches the graph. The `left_out` nodes are known to fail, so those around them get the right values."""
        every = list(self.graph.model.facts.outputs)
        for wanted in [outputs, every] if outputs != every else [every]:  # Another output's branch may matter.
            order = [index for index in self.graph.needed_for(wanted) if not self.graph.is_constant(index)]
            if left_out:
                order = [index for index in order if index not in left_out]
                wanted = self.graph.leaving(order, left_out, wanted)
            if self.among(order, wanted):
                return
        self.culprit.is_lost_by_cutting = True

    def among(self, order: list[int], outputs: list[str]) -> bool:
        """Searches among these nodes, and returns False if they do not fail."""
        outputs = [name for name in outputs if not self.pieces.judge or self.pieces.knows(name)]
        if not (order and outputs and (whole := self.pieces.attempt(order, outputs)).verdict):
            return False
        self._search(sorted(set(order).intersection(whole.nodes)), outputs, whole)
        return True

    def _search(self, order: list[int], outputs: list[str], whole: Trial) -> None:
        rest, suspects = order, None
        while (end := self._examine(rest, outputs, whole)) is not None:
            suspects = rest[:end], self.culprit.trial
            # Start again after the amplifier, from the right values: a real fault may lie further on.
            rest = rest[end:]
            outputs = [name for name in outputs if self.graph.producer.get(name) in rest]
            if not outputs or not (whole := self.pieces.attempt(rest, outputs)).verdict:
                self._look_closer(*suspects)
                return

    def _look_closer(self, upstream: list[int], amplified: Trial | None) -> None:
        """Searches upstream with a finer tolerance, since what was amplified may be a small fault and not rounding."""
        noise, pieces = self.culprit, self.pieces
        if amplified is None or pieces.spec.general_tolerance.base > 1e-3 or len(upstream) < 2:
            return
        inputs = [name for name in self.graph.reads[upstream[-1]] if self.graph.producer.get(name) in upstream]
        inputs = self._comparable(inputs, upstream)
        order = [index for index in self.graph.needed_for(inputs) if index in upstream]
        pieces.fine, best = True, pieces.best
        try:
            whole = pieces.attempt(order, inputs) if order else None
            blamed = whole and whole.verdict and self._examine(order, inputs, whole) is None
            if blamed and len(self.culprit.nodes) == 1:
                self.culprit.amplified_later_by = upstream[-1]
                noise, best = self.culprit, self.culprit.trial
        finally:
            pieces.fine, pieces.best, self.culprit = False, best, noise

    def _examine(self, order: list[int], outputs: list[str], whole: Trial) -> int | None:
        """Sets the culprit. If that is only an amplifier, returns the length of the prefix that ends with it."""
        trials = {len(order): whole}

        def prefix_fails(length: int) -> bool | None:
            inside = order[:length]
            leaving = self._comparable(self.graph.leaving(inside, order[length:], outputs), inside)
            if not leaving:
                return False
            trials[length] = self.pieces.attempt(inside, leaving)
            return trials[length].verdict

        passing, end = boundary(0, len(order), prefix_fails)
        failing, last = trials[end], order[end - 1]
        alone = failing if end == 1 else self._attempt_group([last], failing)
        if alone.verdict:
            self._blame(alone, last)
        elif (
            self.pieces.experiments.mismatch
            and passing in trials
            and self._only_amplifies(last, trials[passing], failing)
        ):
            self.culprit = Culprit(trial=failing, amplifier=last)
            return end
        else:
            self._find_group(order[:end], failing)
        return None

    def _comparable(self, names: list[str], inside: list[int]) -> list[str]:
        """Replaces each tensor that the reference's file lacks by the nearest ones before it that both files have."""
        if not self.pieces.experiments.mismatch:
            return names
        unknown, within = [name for name in names if not self.pieces.knows(name)], set(inside)
        before = [
            name for index in self.graph.needed_for(unknown, self.pieces.knows) for name in self.graph.reads[index]
        ]
        candidates = dict.fromkeys([*names, *before])
        return [name for name in candidates if self.pieces.knows(name) and self.graph.producer.get(name) in within]

    def _attempt_group(self, nodes: list[int], failing: Trial) -> Trial:
        read = {name for index in nodes for name in self.graph.reads[index]}
        made = [name for index in nodes for name in self.graph.writes[index]]
        wanted = failing.seen.wrong or failing.outputs
        outputs = [name for name in made if name in wanted] if self.pieces.experiments.mismatch else []
        outputs = outputs or self._comparable([name for name in made if name not in read], nodes)
        return self.pieces.attempt(nodes, outputs) if outputs else Trial(nodes, [], None, NOT_RUN, {}, [])

    def _blame(self, trial: Trial, last: int) -> None:
        self.culprit = Culprit([index for index in trial.nodes if not self.graph.is_constant(index)] or [last], trial)

    def _only_amplifies(self, node: int, before: Trial, failing: Trial) -> bool:
        """Whether the reference, fed the target's own slightly different inputs, goes the same way."""
        wrong = [name for name in failing.seen.wrong if name in self.graph.writes[node]]
        given = {name: _as_compared(value) for name, value in before.seen.outputs.items()}
        if not wrong or (followed := self.pieces.judged_from(wrong, given)) is None:
            return False
        right, got = failing.truth[-1], failing.seen.outputs
        strays = self.pieces.differing(followed, right, wrong, failing)
        if any(
            _COMPARABLE * largest_error(right[name], followed[name]) >= largest_error(right[name], got[name])
            for name in strays
        ):
            return True
        return not self.pieces.differing(got, followed, wrong, failing)

    def _find_group(self, prefix: list[int], failing: Trial) -> None:
        """Keeps the latest node that the failure cannot do without, drops all before it, and goes on."""
        related = set(self.graph.needed_for(failing.seen.wrong or self.graph.writes[prefix[-1]]))
        kept, candidates = [prefix[-1]], [index for index in prefix[:-1] if index in related]
        trial = self._attempt_group([*candidates, *kept], failing)
        if not trial.verdict:
            self.culprit = Culprit(trial=failing, first_shows_at=prefix[-1])
            return

        def fails_from(start: int) -> bool | None:
            nonlocal trial
            attempt = self._attempt_group(sorted([*candidates[start:], *kept]), failing)
            trial = attempt if attempt.verdict else trial
            return attempt.verdict

        while candidates and len(kept) < _LARGEST_GROUP:
            start = boundary(len(candidates), 0, fails_from)[1]
            kept, candidates = [*kept, candidates[start]], candidates[start + 1 :]
            if candidates and fails_from(len(candidates)):
                break
        self._blame(self._one_of(trial) or trial, prefix[-1])

    def _one_of(self, group: Trial) -> Trial | None:
        """Looks for a node of a group that fails alone. A runtime may word that otherwise than the group's failure."""
        experiments = self.pieces.experiments
        failure = experiments.failure
        # The last comes first. An earlier one may be refused only because the cut makes its result an output.
        for index in [own for own in reversed(group.nodes) if not self.graph.is_constant(own)]:
            alone = self._attempt_group([index], group)
            seen = alone.seen
            if seen.cause in _REFUSALS and failure.cause in _REFUSALS and not seen.is_no_regression:
                experiments.seek(replace(failure, cause=seen.cause, message=seen.message))
                return alone
            if alone.verdict:
                return alone
        return None


def _as_compared(value: object) -> object:
    """Makes every true boolean 1. A runtime may leave any byte there, which the next node would be said to amplify."""
    return value.view(np.uint8) != 0 if isinstance(value, np.ndarray) and value.dtype == bool else value
