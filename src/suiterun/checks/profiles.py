"""A runtime's Chrome trace, and the operators that cost most in it."""

from collections import Counter, defaultdict

from msgspec import Struct

from suiterun.backends.traces import TimedOperator, timed_operators
from suiterun.results import OperatorCost
from suiterun.storage.files import File
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession

_LISTED = 10


class Trace(Struct, frozen=True):
    model: str
    target: str
    file: File
    costs: tuple[OperatorCost, ...]


class Remark(Struct, frozen=True):
    """A warning about the run."""

    text: str


def collect_profile(session: RemoteSession, model: str) -> Trace | Remark | None:
    if not (session.loads and session.worker and session.worker.alive):
        return None
    target = session.spec.target.name
    try:
        if not (path := session.end_profile()):
            return Remark(f"--profile: {target} writes no trace")
        return Trace(model, target, File(path), _costliest(timed_operators(path)))
    except (Fault, OSError, ValueError) as error:
        return Remark(f"--profile: the trace of {model} on {target} cannot be read: {error}")


def _costliest(events: list[TimedOperator]) -> tuple[OperatorCost, ...]:
    calls = Counter((event.op, event.provider) for event in events)
    microseconds: dict[tuple[str, str], float] = defaultdict(float)
    for event in events:
        microseconds[event.op, event.provider] += event.microseconds
    costs = [
        OperatorCost(op=op, provider=provider, calls=calls[op, provider], total_ms=total / 1000)
        for (op, provider), total in microseconds.items()
    ]
    return tuple(sorted(costs, key=lambda cost: -cost.total_ms)[:_LISTED])
