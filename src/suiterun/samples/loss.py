"""The judge of a loss. It measures one output over all of a job's draws, and decides after the last."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict, as_margin
from suiterun.compare.outputs import shown_positions
from suiterun.compare.rows import Part
from suiterun.compare.tolerance import CEILINGS_OF_LOSS, LOSS_KEYS, main_output
from suiterun.errors import InputError, some
from suiterun.graph.decoders import TOKENS
from suiterun.results.measures import measure_in_words
from suiterun.results.records import BEYOND_MEASURE, Measure
from suiterun.results.warnings import TypedWarning
from suiterun.samples import loss_measures as measures
from suiterun.samples.counted import CountedParts
from suiterun.samples.loss_measures import Estimate, Following, Mean
from suiterun.spec.job import JobSpec
from suiterun.tensors.types import Array, describe, is_float, name_of

_RANGES = {"kl": (0, math.inf), "perplexity": (0, math.inf), "mean_cosine": (-1, 1), "rank_correlation": (-1, 1)}


class Loss:
    """Holds an output to the limits that the suite gives. A conversion's loss is measured even with none."""

    def __init__(self, spec: JobSpec, output: str) -> None:
        self._spec, self._output, self._tolerance = spec, output, spec.tolerances[output]
        self._limits = {key: limit for key in LOSS_KEYS if (limit := getattr(self._tolerance, key)) is not None}
        carried = spec.inputs.steps.carry if spec.inputs.steps else {}
        self._unjudged = [name for name, own in spec.tolerances.items() if own.is_unjudged and name not in carried]
        self._restart()

    def _restart(self) -> None:
        self._parts = CountedParts(self._spec.inputs)
        self._means: dict[str, Mean] = defaultdict(Mean)
        self._scores: list[tuple[float, float]] = []
        self._following: dict[str, Following] = defaultdict(Following)

    def see(self, answer: Answer) -> None:
        """Takes in one answer. Raises InputError where a measure that has a limit does not fit the output."""
        if answer.draw == 0:
            self._restart()
        if answer.expected is None or answer.draw < 0 or self._spec.inputs.further_at(answer.draw):
            return
        for name in dict.fromkeys([self._output, *self._unjudged]):
            got, want = answer.outputs.get(name), answer.expected.get(name)
            if not (isinstance(want, np.ndarray) and want.dtype.kind not in "OUc"):
                if name == self._output and self._limits:
                    raise InputError(f"{name} is {describe(want)}, on which `{some(self._limits)}` cannot be measured")
            elif getattr(got, "shape", None) == want.shape and want.size:  # Or else the comparison will say so.
                self._add(name, answer)

    def _add(self, name: str, answer: Answer) -> None:
        for part in self._parts.of(answer, name, self._spec.tolerances[name], each_row=True):
            if name in self._unjudged:
                self._following[name].add(part.got[name], part.want[name])
            if name == self._output:
                self._measure(part, answer)

    def _measure(self, part: Part, answer: Answer) -> None:
        name, shape = self._output, part.want[self._output].shape
        shown = shown_positions(self._tolerance, part.feeds, name, shape)
        width = shape[-1] if len(shape) > 1 or (part.sample is None and shape) else 1
        kept = slice(None) if shown is None else shown.reshape(-1, width).any(axis=1)
        got, want = (side[name].reshape(-1, width)[kept] for side in (part.got, part.want))
        for key in self._limits or self._fitting(want):
            if key == "rank_correlation":
                self._require(want.size == 1, key, f"one score for each sample, but {name} has {want.size:,}")
                self._scores.append((float(got.item()), float(want.item())))
            elif key == "perplexity":
                self._add_surprise(got, want, part, answer)
            elif len(want):
                self._require(width > 1, key, f"vectors, but the last axis of {name} has one value")
                self._means[key].add((measures.divergences if key == "kl" else measures.cosines)(got, want))

    def _fitting(self, vectors: Array) -> list[str]:
        """Chooses the measure to report, where the suite names none."""
        if vectors.shape[1] == 1:
            return ["rank_correlation"] if vectors.size == 1 else []
        return ["kl" if "logit" in self._output.lower() and is_float(name_of(vectors.dtype)) else "mean_cosine"]

    def _add_surprise(self, got: Array, want: Array, part: Part, answer: Answer) -> None:
        steps, rows = self._spec.inputs.steps, answer.step.rows
        if steps and answer.draw % steps.count:  # Those tokens are the reference's choice, and not the samples' own.
            return
        self._require(rows is not None and TOKENS in answer.step.feeds, "perplexity", f"`samples` that give {TOKENS}")
        assert rows
        row = part.row or 0
        tokens = answer.step.feeds[TOKENS][row]
        tokens = tokens if rows.tokens is None else tokens[rows.tokens[row]]
        fits = len(tokens) == len(want) and 0 <= tokens.min() <= tokens.max() < want.shape[1]
        self._require(fits, "perplexity", f"a score for every token at every position of {self._output}")
        if len(tokens) > 1:
            self._means["perplexity"].add(measures.extra_surprise(got, want, tokens[1:]))

    @staticmethod
    def _require(holds: bool, key: str, what: str) -> None:
        if not holds:
            raise InputError(f"`{key}` needs {what}")

    def measured(self) -> list[Measure]:
        found = {key: mean.estimate() for key, mean in self._means.items()}
        if estimate := found.get("perplexity"):
            found["perplexity"] = Estimate._make(None if own is None else math.exp(min(own, 700)) for own in estimate)
        if self._scores:
            found["rank_correlation"] = measures.rank_correlation(*np.array(self._scores).T)
        return [self._as_measure(key, estimate) for key, estimate in found.items() if estimate]

    def _as_measure(self, key: str, estimate: Estimate) -> Measure:
        least, most = _RANGES[key]
        worst = BEYOND_MEASURE if key in CEILINGS_OF_LOSS else least
        value, low, high = (
            own if own is None else float(np.clip(np.nan_to_num(own, nan=worst), least, min(most, BEYOND_MEASURE)))
            for own in estimate
        )
        assert value is not None
        return Measure(name=key, output=self._output, value=value, low=low, high=high, limit=self._limits.get(key))

    def judge(self, answer: Answer) -> Verdict:
        if answer.draw != self._spec.inputs.draws - 1 or answer.expected is None:
            return NO_OBJECTION
        found = self.measured()
        for key in self._limits.keys() - {own.name for own in found}:
            raise InputError(f"`{key}` cannot be measured on so few samples, or on such that are all alike")
        broken = [own for own in found if not own.is_met]
        lines = [f"{own.output}: {measure_in_words(own)}" for own in broken]
        lost = [name for name, own in self._following.items() if own.is_lost]
        lines += [
            f"{name}: its answers are no nearer to the right ones than those for other inputs are" for name in lost
        ]
        return Verdict(
            cause="mismatch" if lines else None,
            message="\n".join(lines),
            wrong=tuple(dict.fromkeys([*(own.output for own in broken), *lost])),
            is_counted=True,
            margin=max((as_margin(_used(own)) for own in found if own.limit is not None), default=None),
            warnings=() if lines else tuple(self._doubts(found)),
            draw=0,
        )

    def _doubts(self, found: list[Measure]) -> Iterator[TypedWarning]:
        if self._tolerance.is_unjudged and not (self._spec.conversion and self._spec.conversion.has_limits):
            loss = (
                "; ".join(f"{own.output}: {measure_in_words(own)}" for own in found)
                or "it takes more samples to measure it"
            )
            yield TypedWarning("weak", f"no `tolerance` limits what the conversion may lose; {loss}")
        for own in found:
            if (
                own.limit is not None
                and own.low is not None
                and own.high is not None
                and own.low < own.limit < own.high
            ):
                yield TypedWarning("weak", f"so few samples cannot show the limit: {measure_in_words(own)}")


def _used(measure: Measure) -> float:
    """Returns the share of a limit that is used, counted from no loss at all."""
    assert measure.limit is not None
    lossless = 0 if measure.name == "kl" else 1
    room = measure.limit - lossless
    return max((measure.value - lossless) / room, 0) if room else 0 if measure.is_met else math.inf


def loss_for(spec: JobSpec) -> Loss | None:
    """Returns the judge of a job that has limits on its loss, or is of a conversion."""
    if spec.ranked and (
        spec.conversion or any(getattr(spec.tolerances[spec.ranked], key) is not None for key in LOSS_KEYS)
    ):
        return Loss(spec, spec.ranked)
    compared = [name for name, own in spec.tolerances.items() if own.mode == "values"] if spec.conversion else []
    return Loss(spec, main_output(compared) or compared[0]) if compared else None
