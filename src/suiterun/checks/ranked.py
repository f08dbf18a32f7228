"""The judge of `agree` and `accuracy`. It counts over all of a job's draws, and decides after the last."""

import math
from collections.abc import Iterator

from suiterun.cautions import of_kind
from suiterun.checks.judges import NO_OBJECTION, Answer, Verdict, as_margin
from suiterun.errors import InputError, count, percent
from suiterun.plan.jobs import InputSpec
from suiterun.tensors.dtypes import Array
from suiterun.values.agreement import Picks, Tally, needed_to_show, vectors_of
from suiterun.values.compare import shown_positions
from suiterun.values.rows import Part, Tag
from suiterun.values.tolerance import Tolerance

_ROUNDING = 1e-9  # So that 98 of 100 meets 0.98.


class Ranked:
    def __init__(self, output: str, tolerance: Tolerance, inputs: InputSpec) -> None:
        self.output, self.tolerance, self._draws = output, tolerance, inputs.draws
        self._has_steps = inputs.steps is not None
        self.tally = Tally(tolerance.top)
        self._first_miss: int | None = None

    def judge(self, answer: Answer) -> Verdict:
        """For a job without samples."""
        self.see(answer)
        return self.conclusion() if answer.draw == self._draws - 1 and answer.expected is not None else NO_OBJECTION

    def see(self, answer: Answer) -> list[tuple[int, Picks]]:
        """By each sample's place in the batch. Both sides have the output, in one shape."""
        if answer.draw == 0:
            self.tally, self._first_miss = Tally(self.tolerance.top), None
        found = []
        for part, tag in self._parts(answer):
            got, want = (self._vectors(side[self.output], part) for side in (part.got, part.want))
            if tag and tag.label is not None:
                self._require_class(tag, *want.shape)
            if want.size:
                found.append((part.sample or 0, self.tally.add(got, want, tag and tag.label)))
        if self._first_miss is None and self.tally.agreeing < self.tally.vectors:
            self._first_miss = answer.draw
        return found

    def _parts(self, answer: Answer) -> Iterator[tuple[Part, Tag | None]]:
        if answer.expected is None or self.output not in answer.expected:
            return
        got, want = ({self.output: side[self.output]} for side in (answer.outputs, answer.expected))
        rows, feeds = answer.step.rows, answer.step.feeds
        if not rows:
            yield Part(None, got, want, feeds), None
            return
        if rows.real > len(rows.samples) and (tag := rows.samples[0]).label is not None:
            raise InputError(f"{tag} has one label, but is a batch of {rows.real}")
        for part in rows.parts(got, want, {self.output: self.tolerance}, feeds):
            if part.sample is None:
                raise InputError(f"{self.output} has no axis for the samples, so their best entries cannot be counted")
            yield part, rows.samples[part.sample]

    def _vectors(self, tensor: object, part: Part) -> Array:
        shape = getattr(tensor, "shape", ())
        shown = shown_positions(self.tolerance, part.feeds, self.output, shape)
        return vectors_of(self.output, tensor, shown, self.tolerance.top)

    def _require_class(self, tag: Tag, vectors: int, classes: int) -> None:
        if vectors != 1:
            raise InputError(f"{tag} has one label, but {count(vectors, 'vector')} in {self.output}")
        if (tag.label or 0) >= classes:
            raise InputError(f"{tag} has the label {tag.label}, but {self.output} has the classes 0 to {classes - 1}")

    def conclusion(self) -> Verdict:
        """Raises InputError where the count can say nothing."""
        tally, tolerance, warnings = self.tally, self.tolerance, list(self._too_few())
        if not tally.vectors:
            raise InputError(f"{self.output} is empty, so no best entries were compared")
        if tally.labelled and tally.is_near_chance():
            words = (
                f"the reference's accuracy is {tally.reference_right / tally.labelled:.1%}, and chance gives "
                f"{tally.chance():.1%}; check the order of the labels, and how the samples are scaled"
            )
            if tolerance.accuracy:
                raise InputError(words)
            warnings.append(words)
        limits = list(self._limits())
        broken = [f"{self.output}: {words}, below {limit}" for used, words, limit in limits if used > 1]
        if broken and self._has_steps:
            broken[0] = f"it is the first in which a best entry differs; over all steps, {broken[0]}"
        return Verdict(
            cause="mismatch" if broken else None,
            message="\n".join(broken or [f"{self.output}: {words}" for _, words, _ in limits]),
            wrong=(self.output,) if broken else (),
            is_counted=True,
            margin=as_margin(max(used for used, _, _ in limits)) if limits else None,
            warnings=tuple(of_kind("weak", warnings)),
            draw=self._first_miss or 0,
        )

    def _limits(self) -> Iterator[tuple[float, str, str]]:
        """For each, the share of it that was used, what was found, and the limit."""
        tally, (agree, accuracy, top) = self.tally, (self.tolerance.agree, self.tolerance.accuracy, self.tolerance.top)
        if agree:
            share = tally.agreeing / tally.vectors
            best = "the target's too" if top == 1 else f"among the target's best {top}"
            words = f"the reference's best entry is {best} in {tally.agreeing:,} of {count(tally.vectors, 'vector')}"
            yield _used(share, agree), f"{words} ({percent(share)})", f"`agree` of {agree:g}"
        if accuracy:
            own, theirs = (percent(right / tally.labelled) for right in (tally.right, tally.reference_right))
            ratio = tally.right / tally.reference_right
            words = f"the top-{top} accuracy is {own}, which is {ratio:.4f} of the reference's {theirs}"
            yield _used(ratio, accuracy), words, f"`accuracy` of {accuracy:g}"

    def _too_few(self) -> Iterator[str]:
        tally, tolerance = self.tally, self.tolerance
        for key, limit, number, noun in (
            ("agree", tolerance.agree, tally.vectors, "vector"),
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
