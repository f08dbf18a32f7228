"""Reads a runtime's Chrome trace, and finds the operators that cost most in it."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import Struct

from suiterun.results.records import OperatorCost
from suiterun.storage.files import File
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession

_LISTED = 10


class TimedOperator(NamedTuple):
    op: str
    provider: str
    microseconds: float


def timed_operators(path: str) -> list[TimedOperator]:
    """Reads ONNX Runtime's kernel events, or any timed event of another runtime. Raises OSError or ValueError."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            trace = json.load(stream, strict=False)
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        timed = [event for event in events if "dur" in event and event.get("cat") != "Session"]
        kernels = [event for event in timed if event.get("cat") == "Node" and event["name"].endswith("_kernel_time")]
        found = []
        for event in kernels or timed:
            about = event.get("args", {})
            operator = about.get("op_name", event.get("name", ""))
            found.append(TimedOperator(str(operator), str(about.get("provider", "")), float(event["dur"])))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it is not a Chrome trace ({error!r})") from None
    return found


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
