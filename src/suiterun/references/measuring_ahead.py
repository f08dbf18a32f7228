"""Measures rounding right after the reference has run, in its worker, before any target asks for it.

The work is then spread over the CPU's slots, and no GPU waits for it. The nudged graph also has left memory by the
time that the target loads the model.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from msgspec import Struct

from suiterun.checks.feeds import Step
from suiterun.feeds import feeds_of
from suiterun.references.store import ReferenceReader, References
from suiterun.rounding.measurer import Measurer
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Batch, Case, RoundingSpec
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import File
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.tensors.types import from_bits
from suiterun.workers.slot import WorkerSlot

_LONG_SECONDS = 0.5


class Ahead(Struct, frozen=True):
    """A measurement that a target is likely to need. One that gives the reference's very bits needs none."""

    rounding: RoundingSpec
    is_for_a_gpu: bool

    def is_worthwhile(self, references: References, seconds: float) -> bool:
        """Whether there is enough to gain, given how long the reference took. Small, quick outputs gain nothing."""
        return bool(references.entries) and (self.is_for_a_gpu or seconds > _LONG_SECONDS)


def wanted_by(batches: Iterable[Batch]) -> tuple[Ahead, ...]:
    """Returns what to measure for batches that share a reference. A reference on a GPU leaves that to them."""
    found: dict[object, Ahead] = {}
    for batch in batches:
        spec, rounding = batch.spec, batch.spec.rounding
        is_measured = any(own.measured_by_default().measured for own in spec.tolerances.values())
        if is_measured and spec.reference and spec.reference.target.vendor == "none":
            key = rounding.precision, rounding.rough
            if key not in found or batch.target.vendor != "none":
                found[key] = Ahead(rounding, batch.target.vendor != "none")
    return tuple(found.values())


def measure_ahead(
    wanted: Iterable[Ahead],
    reference: LoadSpec,
    inputs: InputSpec,
    cases: Sequence[Case],
    references: References,
    slot: WorkerSlot,
) -> dict[str, File]:
    reader = ReferenceReader(references, slot.cache)

    def draws() -> Iterator[tuple[Step, Values]]:
        for case in cases:
            feeds = feeds_of(inputs, case, slot.cache.contents)
            for draw, key in enumerate(reader.of(case.name).draws):
                if key in references.entries and (stored := reader.read(key)):
                    yield feeds.step(draw), wire.decode(stored, from_bits)[1]

    found: dict[str, File] = {}
    for ahead in () if reader.has_stand_in else wanted:
        with closing(Measurer(ahead.rounding, reference, slot, runs_once=True)) as measurer:
            found |= measurer.ahead(draws())
    return found
