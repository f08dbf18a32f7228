"""Lets a GPU's next model compile while the last one still runs.

The two never run at once, but they share the GPU's memory. So a fault that came in company counts only once it has come
again alone.
"""

import re
import threading
from collections.abc import Callable

from suiterun.workers.faults import Aborted, Fault

_LACK_OF_MEMORY = re.compile(r"out of memory|outofmemory|failed to alloc|alloc\w* fail|bad_alloc", re.IGNORECASE)


class Turn:
    """One batch's stay on a GPU, which has one other slot."""

    def __init__(self, before: "Turn | None", stop_neighbour: Callable[[], None]) -> None:
        """`before` is the turn of the batch that is running. `stop_neighbour` kills the other slot's worker."""
        self._before, self._stop_neighbour = before, stop_neighbour
        self._has_ended = threading.Event()
        self._had_company, self._is_alone = before is not None, False
        if before:
            before._had_company = True

    @property
    def is_waiting(self) -> bool:
        return self._before is not None

    @property
    def may_load_early(self) -> bool:
        return self._before is not None and not self._before._is_alone

    def wait(self, aborted: threading.Event) -> None:
        while self._before and not self._before._has_ended.wait(0.05):
            if aborted.is_set():
                raise Aborted
        self._before = None

    def go_alone(self) -> bool:
        """Keeps the GPU for this batch from now on. Returns whether it was shared until now."""
        was_shared, self._is_alone = self._had_company and not self._is_alone, True
        if was_shared:
            self._stop_neighbour()
        return was_shared

    def end(self) -> None:
        self._before = None
        self._has_ended.set()


def may_come_from_company(fault: Fault) -> bool:
    return fault.cause not in ("unsupported", "fallback") or _is_lack_of_memory(fault)


def remarks_on(fault: Fault) -> list[str]:
    """Words a fault that did not come again alone. A lack of memory is no news, since suiterun has caused it."""
    words = f"{fault.message}, while another model was on its GPU, but not alone"
    return [] if _is_lack_of_memory(fault) else [words]


def _is_lack_of_memory(fault: Fault) -> bool:
    return bool(_LACK_OF_MEMORY.search(f"{fault.message}\n{fault.log}"))
