"""Makes batches of stored data before the plan is whole, so that a run can make a start on them."""

from collections.abc import Callable
from contextlib import suppress

from suiterun.plan.context import Context
from suiterun.plan.diagnostics import Reported
from suiterun.plan.identities import identity_of
from suiterun.plan.job_specs import build_batch
from suiterun.plan.jobs import Batch
from suiterun.plan.materials import Materials
from suiterun.results import Identity
from suiterun.suite.targets import Target

#: It gets batches whose files are pinned. Their plan must have no filters, and may yet be refused.
Previewer = Callable[[list[Batch]], None]

_AT_A_TIME = 32  # Each step is far quicker over many models than in turn with the others.


class Preview:
    def __init__(self, context: Context, previewer: Previewer | None) -> None:
        self.batches: dict[tuple[str, str], Batch] = {}  # These two by model and target.
        self.identities: dict[tuple[str, str], Identity] = {}
        self._context, self._previewer = context, previewer
        self._waiting: list[tuple[str, Materials, Target]] = []

    def add(self, name: str, materials: Materials, target: Target) -> None:
        """A sweep is not made until the plan is known to be in bounds."""
        if not self._previewer or not materials.cases.data or self._context.diagnostics.problems:
            return
        self._waiting.append((name, materials, target))
        if len(self._waiting) == _AT_A_TIME:
            waiting, self._waiting = self._waiting, []
            with suppress(Reported):
                self._previewer(self._noted([build_batch(*draft, self._context) for draft in waiting]))

    def _noted(self, batches: list[Batch]) -> list[Batch]:
        for batch in batches:
            key = batch.spec.name, batch.target.name
            self.batches[key], self.identities[key] = batch, identity_of(batch, self._context.cache.contents)
        return batches
