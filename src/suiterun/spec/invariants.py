"""Which invariants a model is held to."""

from msgspec import Struct

from suiterun.results.records import Invariant


class Invariants(Struct, frozen=True):
    """The invariants of one model, and the dimensions and the mask that they concern."""

    checked: tuple[Invariant, ...] = ()
    batch: tuple[str, ...] = ()  # The dimensions that count rows.
    mask: str | None = None
    has_one_row: bool = False  # The suite fixes the batch at 1, so no row ever has neighbours.
    written: str = ""  # What the suite itself says. The other fields follow from it and from the model.

    @property
    def have_a_job(self) -> bool:
        """Whether any is checked in a job of its own. `shapes` is not, since every job checks it."""
        return any(name != "shapes" for name in self.checked)
