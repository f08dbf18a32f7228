"""Cuts an output into the parts that count towards a share or a mean: each sample's own, less padding."""

from collections.abc import Iterator

import numpy as np

from suiterun.checks.judges import Answer
from suiterun.compare.rows import Part
from suiterun.compare.tolerance import Tolerance
from suiterun.graph.decoders import TOKENS
from suiterun.spec.inputs import InputSpec


class CountedParts:
    """Yields the parts of one job's answers. A row stops counting once a decoder has chosen an end token for it."""

    def __init__(self, inputs: InputSpec) -> None:
        self._steps = inputs.steps.count if inputs.steps and inputs.steps.decoding else 1
        self._end_tokens = inputs.samples.end_tokens if inputs.samples else ()
        self._ended: set[int] = set()

    def is_cached_step(self, answer: Answer) -> bool:
        return answer.draw % self._steps > 0

    def of(self, answer: Answer, output: str, tolerance: Tolerance, each_row: bool = False) -> Iterator[Part]:
        """Generated inputs give one part, unless `each_row` is asked for and the output has rows."""
        assert answer.expected is not None
        got, want = ({output: side[output]} for side in (answer.outputs, answer.expected))
        rows, feeds = answer.step.rows, answer.step.feeds
        if not self.is_cached_step(answer):
            self._ended = set()
        elif self._end_tokens:
            self._ended.update(np.flatnonzero(np.isin(feeds[TOKENS][:, -1], self._end_tokens)).tolist())
        if rows:
            yield from (
                part for part in rows.parts(got, want, {output: tolerance}, feeds) if part.row not in self._ended
            )
            return
        first_axes = {np.shape(value)[:1] for value in feeds.values() if isinstance(value, np.ndarray)}
        if not (each_row and want[output].ndim and want[output].shape[:1] in first_axes) or tolerance.mask_axes:
            yield Part(None, got, want, feeds)
            return
        for row in range(len(want[output])):
            yield Part(row, {output: got[output][row : row + 1]}, {output: want[output][row : row + 1]}, feeds, row)
