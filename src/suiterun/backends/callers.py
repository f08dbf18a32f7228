"""Calls a session as a user's program might: it reuses its buffers, or calls from several threads at once."""

from __future__ import annotations

import copy
import threading
import weakref
from concurrent import futures

import numpy as np

from suiterun.backends.api import Session
from suiterun.tensors import wire
from suiterun.tensors.raw import Values


class MemoryWatch:
    """Watches the runs of one session for changes to their inputs, and to the outputs of the run before."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._earlier: tuple[Values, dict[str, bytes]] | None = None  # Outputs, and what they held at first.
        self._memory = bytearray()  # Of their inputs, into which they may point.

    def run(self, given: Values) -> tuple[dict[str, list[str] | None], Values]:
        """Returns the names of what has changed, and a copy of the outputs. A first run has no earlier ones."""
        memory = bytearray(b"".join(wire.encode({}, given)))
        lent = np.frombuffer(memory, np.uint8)
        in_use, feeds = weakref.ref(lent), wire.decode(lent.data)[1]
        outputs = self._session.run(dict(feeds))
        copies, earlier = copy.deepcopy(outputs), self._earlier
        changed = {
            "inputs": _differing(_contents(given), _contents(feeds)),
            "outputs": _differing(earlier[1], _contents(earlier[0])) if earlier else None,
        }
        self._earlier, self._memory = (outputs, _contents(copies)), memory
        del lent, feeds
        if in_use() is None:  # Nothing holds the inputs any more, so their memory would soon be used for others.
            np.frombuffer(memory, np.uint8)[:] ^= 0xFF
        return changed, copies


def _contents(values: Values) -> dict[str, bytes]:
    return {name: b"".join(wire.encode({}, {name: value})) for name, value in values.items()}


def _differing(before: dict[str, bytes], after: dict[str, bytes]) -> list[str]:
    return [name for name, content in before.items() if after[name] != content]


def answers_of_callers(session: Session, feeds: list[Values], runs: int) -> list[list[Values]]:
    """Gives each of the feeds to a thread, which runs it so many times. Returns each thread's answers."""
    start = threading.Barrier(len(feeds))

    def call(own: Values) -> list[Values]:
        start.wait()
        return [copy.deepcopy(session.run(dict(own))) for _ in range(runs)]

    with futures.ThreadPoolExecutor(len(feeds)) as callers:
        return list(callers.map(call, feeds))
