"""Keeps a worker supplied: it sends the runs that come next before their turn."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from suiterun.checks.feeds import Step
from suiterun.errors import InputError
from suiterun.expressions import ExpressionError
from suiterun.workers.session import RemoteSession

_MOST_RUNS, _MOST_BYTES, _SECONDS = 128, 16 << 20, 0.05


class Foreseeable(Protocol):
    def steps_from(self, position: int) -> Iterator[Step | None]:
        """Yields the inputs of the draws from there on. None stands for a draw that must wait for its turn."""


_Check = TypeVar("_Check", bound=Foreseeable)


class Lookahead(Generic[_Check]):
    def __init__(self, checks: Iterable[_Check], session: RemoteSession) -> None:
        self._rest, self._session = iter(checks), session
        self._taken: deque[_Check] = deque()

    def __iter__(self) -> Iterator[_Check]:
        while check := self._taken.popleft() if self._taken else next(self._rest, None):
            yield check

    def supply(self, running: _Check, position: int) -> None:
        """Sends further runs, just after one has started. `position` is that of the running check's next draw."""
        session, sent = self._session, len(self._session.ahead)
        # Enough to keep it busy for a moment, going by the last run, and two so that a slow verdict costs nothing.
        by_time = max(2, int(_SECONDS / (session.run_seconds or _SECONDS)))
        by_size = max(1, _MOST_BYTES // session.run_bytes - 1) if session.run_bytes else 2
        wanted = min(_MOST_RUNS, by_time, by_size)
        if sent >= wanted or sent > max(wanted // 2, 2):  # Many are quicker sent together.
            return
        room = _MOST_BYTES
        try:
            for step in itertools.islice(self._coming(running, position), sent, wanted):
                if step is None or not session.may_send_ahead(step.feeds):
                    break
                if (room := room - session.send_ahead(step.feeds)) < 0:
                    break
        except (InputError, ExpressionError):  # Its check will say so, in its turn.
            pass
        if session.worker and len(session.ahead) > sent:
            session.worker.flush()

    def _coming(self, running: _Check, position: int) -> Iterator[Step | None]:
        yield from running.steps_from(position)
        for check in list(self._taken):
            yield from check.steps_from(0)
        for check in self._rest:
            self._taken.append(check)
            yield from check.steps_from(0)
