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


def changed_by_runs(session: Session, first: Values, second: Values) -> dict[str, list[str]]:
    """Makes two runs. Returns the inputs that the first one changes, and its outputs that change afterwards."""
    memory = bytearray(b"".join(wire.encode({}, first)))
    lent = np.frombuffer(memory, np.uint8)
    in_use, feeds = weakref.ref(lent), wire.decode(lent.data)[1]
    outputs = session.run(dict(feeds))
    as_given = _contents(outputs)
    inputs = _differing(_contents(first), _contents(feeds))
    del lent, feeds
    if in_use() is None:  # Nothing holds the inputs any more, so their memory would soon be used for others.
        np.frombuffer(memory, np.uint8)[:] ^= 0xFF
    session.run(second)
    return {"inputs": inputs, "outputs": _differing(as_given, _contents(outputs))}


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
