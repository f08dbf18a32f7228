"""The judge of `agree` and `accuracy`. It counts best entries over all of a job's draws, and decides after the last."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict, as_margin
from suiterun.compare.outputs import is_among_best, shown_positions, vectors_of
from suiterun.compare.rows import Part, Tag
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, count, percent
from suiterun.results.records import Measure
from suiterun.results.warnings import of_kind
from suiterun.samples.counted import CountedParts
from suiterun.samples.labels import NO_LABEL
from suiterun.samples.loss_measures import chance_of_so_few, share_of
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import JobSpec
from suiterun.tensors.types import Array

_SURELY = 3  # Standard deviations.
_CLEARLY = 0.01  # The chance that any group of a good file is taken to be under its limit.
_MOST_SHOWN = 5
_CACHED = "the cached steps"
_ROUNDING = 1e-9  # So that 98 of 100 meets 0.98.


class Picks(NamedTuple):
    """How two sides picked in some vectors. The entries are those of the vector in which the target strays furthest."""

    disagreeing: int
    is_lost: bool  # The reference picks the label, and the target does not.
    gap: float  # How far the reference's entry trails in the target, as a share of the vector's spread.
    reference_entry: int
    target_entry: int


class Tally:
    """Counts the predictions in which two sides agree, and those in which each picks the label."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.vectors = self.agreeing = self.right = self.reference_right = self.classes = 0
        #: The agreeing and all predictions in each group: a class that the reference picks, or the cached steps.
        self.by_group: dict[int | str, Array] = defaultdict(lambda: np.zeros(2, np.int64))
        self._labels: Counter[int] = Counter()
        self._reference_picks: Counter[int] = Counter()

    def add(self, got: Array, want: Array, labels: Array | None, group: str | None) -> Picks:
        """Counts some vectors. Unless a `group` is named, each counts towards its class too."""
        best, self.classes = want.argmax(axis=1), want.shape[1]
        agrees = is_among_best(got, best, self.top)
        self.vectors += len(want)
        self.agreeing += int(agrees.sum())
        for key in [group] if group else np.unique(best).tolist():
            own = agrees if group else agrees[best == key]
            self.by_group[key] += own.sum(), own.size
        with np.errstate(all="ignore"):
            high, low = got.max(axis=1).astype(np.float64), got.min(axis=1).astype(np.float64)
            gaps = np.nan_to_num((high - got[np.arange(len(got)), best]) / (high - low))
        worst = int((gaps + ~agrees).argmax())
        is_lost = labels is not None and self._add_labels(*(own[labels != NO_LABEL] for own in (got, want, labels)))
        return Picks(int((~agrees).sum()), is_lost, float(gaps[worst]), int(best[worst]), int(got[worst].argmax()))

    def _add_labels(self, got: Array, want: Array, labels: Array) -> bool:
        picked = np.argsort(-want.astype(np.float64), kind="stable")[:, : self.top]
        is_right, reference_is_right = is_among_best(got, labels, self.top), (picked == labels[:, None]).any(axis=1)
        self.right += int(is_right.sum())
        self.reference_right += int(reference_is_right.sum())
        self._labels.update(labels.tolist())
        self._reference_picks.update(picked.ravel().tolist())
        return bool((reference_is_right & ~is_right).any())

    @property
    def labelled(self) -> int:
        return self._labels.total()

    def chance(self) -> float:
        """The reference's accuracy if the labels were shuffled."""
        if len(self._labels) == 1:
            return self.top / self.classes
        return sum(times * self._reference_picks[label] for label, times in self._labels.items()) / self.labelled**2

    def is_near_chance(self) -> bool:
        """Whether the reference does little better than chance. With few samples, halfway to all right is enough."""
        chance = self.chance()
        lead = min(_SURELY * math.sqrt(chance * (1 - chance) / self.labelled), (1 - chance) / 2)
        return not self.reference_right or self.reference_right / self.labelled < chance + lead


def needed_to_show(share: float) -> int:
    """Returns how many cases without a miss show this share with 95% confidence, by the rule of three."""
    return math.ceil(round(3 / (1 - share), 6)) if share < 1 else 0


class Ranked:
    def __init__(self, output: str, tolerance: Tolerance, inputs: InputSpec, sides: tuple[str, str]) -> None:
        self.output, self.tolerance, self._draws = output, tolerance, inputs.draws
        self.tested, self.expected = sides
        self._has_steps, self._classes = inputs.steps is not None, inputs.samples.classes if inputs.samples else ()
        self._decodes, self._counted = bool(inputs.steps and inputs.steps.decoding), CountedParts(inputs)
        self.tally = Tally(tolerance.top)
        self._first_miss: int | None = None

    def judge(self, answer: Answer) -> Verdict:
        """Judges one answer of a job without samples."""
        self.see(answer)
        return self.conclusion() if answer.draw == self._draws - 1 and answer.expected is not None else NO_OBJECTION

    def see(self, answer: Answer) -> list[tuple[int, Picks]]:
        """Counts one answer, and returns the picks by each sample's place.

        Both sides must have the output in one shape.
        """
        if answer.draw == 0:
            self.tally, self._first_miss = Tally(self.tolerance.top), None
        found = []
        for part, tag in self._parts(answer):
            got, want = (self._vectors(side[self.output], part) for side in (part.got, part.want))
            labels = self._labels_of(tag, *want.shape) if tag and tag.label is not None else None
            group = (_CACHED if self._counted.is_cached_step(answer) else "the prompts") if self._decodes else None
            if want.size:
                found.append((part.sample or 0, self.tally.add(got, want, labels, group)))
        if self._first_miss is None and self.tally.agreeing < self.tally.vectors:
            self._first_miss = answer.draw
        return found

    def _parts(self, answer: Answer) -> Iterator[tuple[Part, Tag | None]]:
        if answer.expected is None or self.output not in answer.expected:
            return
        rows, parts = answer.step.rows, self._counted.of(answer, self.output, self.tolerance)
        if not rows:
            yield from ((part, None) for part in parts)
            return
        if rows.real > len(rows.samples) and (tag := rows.samples[0]).label is not None:
            raise InputError(f"{tag} has one label, but is a batch of {rows.real}")
        for part in parts:
            if part.sample is None:
                raise InputError(f"{self.output} has no axis for the samples, so their best entries cannot be counted")
            yield part, rows.samples[part.sample]

    def _vectors(self, tensor: object, part: Part) -> Array:
        shape = getattr(tensor, "shape", ())
        shown = shown_positions(self.tolerance, part.feeds, self.output, shape)
        return vectors_of(self.output, tensor, shown, self.tolerance.top)

    def _labels_of(self, tag: Tag, vectors: int, classes: int) -> Array:
        labels = np.array(tag.label, ndmin=1)
        if len(labels) != vectors:
            has = "one label" if isinstance(tag.label, int) else f"a label for each of {count(len(labels), 'token')}"
            raise InputError(f"{tag} has {has}, but {count(vectors, 'vector')} in {self.output}")
        if labels.max() >= classes:
            raise InputError(
                f"{tag} has the label {labels.max()}, but {self.output} has the classes 0 to {classes - 1}"
            )
        return labels

    def conclusion(self) -> Verdict:
        """Returns the verdict over all draws. Raises InputError where the count can say nothing."""
        tally, tolerance, warnings = self.tally, self.tolerance, list(self._too_few())
        if not tally.vectors:
            raise InputError(f"{self.output} is empty, so no classes were compared")
        if tally.labelled and tally.is_near_chance():
            words = (
                f"the accuracy of {self.expected} is {tally.reference_right / tally.labelled:.1%}, and chance gives "
                f"{tally.chance():.1%}; check the order of the labels, and how the samples are scaled"
            )
            if tolerance.accuracy:
                raise InputError(words)
            warnings.append(words)
        limits = list(self._limits())
        broken = [f"{self.output}: {words}, below {limit}" for used, words, limit in limits if used > 1]
        broken = broken or list(self._groups_under_limit())[:_MOST_SHOWN]
        if broken and self._has_steps:
            broken[0] = f"it is the first in which the two sides pick different classes; over all steps, {broken[0]}"
        return Verdict(
            cause="mismatch" if broken else None,
            message="\n".join(broken or [f"{self.output}: {words}" for _, words, _ in limits]),
            wrong=(self.output,) if broken else (),
            is_counted=True,
            margin=as_margin(max(used for used, _, _ in limits)) if limits else None,
            warnings=tuple(of_kind("weak", warnings)),
            draw=self._first_miss or 0,
        )

    def _groups_under_limit(self) -> Iterator[str]:
        """Yields each class, or the cached steps, that the pooled share hides."""
        groups, limit = self.tally.by_group, self.tolerance.agree
        for group, (agreeing, total) in sorted(groups.items(), key=str) if limit else ():
            if limit and chance_of_so_few(agreeing, total, limit) < _CLEARLY / len(groups):
                name = self._classes[group] if isinstance(group, int) and group < len(self._classes) else group
                where = f"in {group}" if isinstance(group, str) else f"where {self.expected} picks the class {name}"
                words = f"{self.tested} agrees in only {agreeing:,} of {count(total, 'prediction')}"
                yield f"{self.output}: {where}, {words}, which is clearly below `agree` of {limit:g}"

    def measured(self) -> Iterator[Measure]:
        tally, tolerance = self.tally, self.tolerance
        if tally.vectors:
            value, low, high = share_of(tally.agreeing, tally.vectors)
            yield Measure(name="agree", output=self.output, value=value, low=low, high=high, limit=tolerance.agree)
        if tolerance.accuracy and tally.reference_right:
            yield Measure(
                name="accuracy", output=self.output, value=tally.right / tally.reference_right, limit=tolerance.accuracy
            )

    def _limits(self) -> Iterator[tuple[float, str, str]]:
        """Yields each limit as the share of it that was used, what was found, and the limit itself."""
        tally, (agree, accuracy, top) = self.tally, (self.tolerance.agree, self.tolerance.accuracy, self.tolerance.top)
        if agree:
            share = tally.agreeing / tally.vectors
            in_top = f"the class that {self.expected} picks is among the best {top} of {self.tested}"
            agreement = f"{self.tested} and {self.expected} pick the same class" if top == 1 else in_top
            words = f"{agreement} in {tally.agreeing:,} of {count(tally.vectors, 'prediction')}"
            yield _used(share, agree), f"{words} ({percent(share)})", f"`agree` of {agree:g}"
        if accuracy:
            own, theirs = (percent(right / tally.labelled) for right in (tally.right, tally.reference_right))
            ratio = tally.right / tally.reference_right
            words = f"the top-{top} accuracy is {own} for {self.tested} and {theirs} for {self.expected}"
            yield _used(ratio, accuracy), f"{words}, a ratio of {ratio:.4f}", f"`accuracy` of {accuracy:g}"

    def _too_few(self) -> Iterator[str]:
        tally, tolerance = self.tally, self.tolerance
        for key, limit, number, noun in (
            ("agree", tolerance.agree, tally.vectors, "prediction"),
            ("accuracy", tolerance.accuracy, tally.labelled, "sample"),
        ):
            if limit and number < (needed := needed_to_show(limit)):
                yield (
                    f"`{key}` of {limit:g} means little over so few samples: one of {count(number, noun)} "
                    f"is {percent(1 / max(number, 1))}, and it takes {needed:,} to show that limit"
                )


def _used(share: float, least: float) -> float:
    if share < least - _ROUNDING:
        return max((1 - share) / (1 - least), 1.001) if least < 1 else math.inf
    return min(max(1 - share, 0) / (1 - least), 1) if least < 1 else 0


def ranked_for(spec: JobSpec) -> Ranked | None:
    """Returns the judge of a job that counts classes. Over samples, it also reports for a job that limits only `kl`."""
    if not spec.ranked:
        return None
    own, samples = spec.tolerances[spec.ranked], spec.inputs.samples
    has_classes = not (own.mean_cosine or own.rank_correlation)
    return (
        Ranked(spec.ranked, own, spec.inputs, spec.sides) if own.counts_classes or (samples and has_classes) else None
    )
