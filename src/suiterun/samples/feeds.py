"""Feeds of real samples: a draw is one batch."""

from collections.abc import Iterator

from suiterun.checks.feeds import Step, sizes_in
from suiterun.compare.rows import Rows
from suiterun.inputs.values import make_inputs
from suiterun.samples.batches import PADDING_MASK, Stacked, read_batches
from suiterun.spec.inputs import InputSpec
from suiterun.storage.contents import Contents


class SampleFeeds:
    """Gives one batch of samples for each draw. It reads on from the last draw, and reopens the files for any other."""

    def __init__(self, inputs: InputSpec, contents: Contents) -> None:
        assert inputs.samples
        self._inputs, self._samples, self._contents = inputs, inputs.samples, contents
        self._batches: Iterator[Stacked] = iter(())
        self._next_draw: int | None = None

    def step(self, draw: int) -> Step:
        if draw != self._next_draw:
            self._batches = read_batches(self._samples, draw * self._samples.batch)
        self._next_draw = None
        step = self._completed(next(self._batches), draw)
        self._next_draw = draw + 1
        return step

    def alone(self, number: int) -> Step:
        """The sample with this number, with no others beside it."""
        [stacked] = read_batches(self._samples, number - 1, number)
        return self._completed(stacked, (number - 1) // self._samples.batch)

    def _completed(self, stacked: Stacked, draw: int) -> Step:
        inputs, samples, given = self._inputs, self._samples, stacked.feeds
        dims = inputs.sizes.given(sizes_in({name: rule.shape for name, rule in inputs.rules.items()}, given)[0])
        others = make_inputs(
            {name: rule for name, rule in inputs.rules.items() if name not in given}, dims, inputs.seed, draw
        )
        files = samples.source.files_behind(stacked.samples[0].number - 1, stacked.samples[-1].number)
        self._contents.confirm([*(file.path for file in (*files, samples.labels) if file), *inputs.rule_paths()])
        declared = samples.inputs.get(PADDING_MASK) or next(iter(samples.inputs.values()))
        row_axis, token_axis, *_ = (*(declared.shape or ()), None, None)
        layout = stacked.size, stacked.real, stacked.tokens, row_axis, token_axis
        rows = Rows(stacked.samples, *layout, inputs.facts.outputs, inputs.has_private_samples)
        return Step(str(rows), dims, given | others, rows=rows)
