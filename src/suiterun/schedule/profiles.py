"""A runtime's Chrome trace, and the operators that cost most in it."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from suiterun.files import File
from suiterun.results import OperatorCost
from suiterun.schedule.session import Session
from suiterun.schedule.worker import Fault

_LISTED = 10


class Trace(Struct, frozen=True):
    model: str
    target: str
    file: File
    costs: tuple[OperatorCost, ...]


class Remark(Struct, frozen=True):
    """A warning about the run."""

    text: str


def collect_profile(session: Session, model: str) -> Iterator[Trace | Remark]:
    if not (session.loads and session.worker and session.worker.alive):
        return
    target = session.setup.target.name
    try:
        path = session.call("run", {"op": "end_profile"}, session.setup.limits.load_timeout)[0]["trace"]
        if not path:
            yield Remark(f"--profile: {target} writes no trace")
            return
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            trace = json.load(stream, strict=False)
        costs = _costs(trace["traceEvents"] if isinstance(trace, dict) else trace)
    except (Fault, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        yield Remark(f"--profile: the trace of {model} on {target} cannot be read: {error}")
    else:
        yield Trace(model, target, File(path), costs)


def _costs(events: list[dict[str, Any]]) -> tuple[OperatorCost, ...]:
    """Of ONNX Runtime's kernel events or, in another runtime's trace, of every event that has a duration."""
    timed = [event for event in events if "dur" in event]
    kernels = [event for event in timed if event.get("cat") == "Node" and event["name"].endswith("_kernel_time")]
    microseconds: Counter[tuple[str, str]] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    for event in kernels or [event for event in timed if event.get("cat") != "Session"]:
        about = event.get("args", {})
        key = str(about.get("op_name", event.get("name", ""))), str(about.get("provider", ""))
        microseconds[key] += event["dur"]
        calls[key] += 1
    return tuple(
        OperatorCost(op=op, provider=provider, calls=calls[op, provider], total_ms=total / 1000)
        for (op, provider), total in microseconds.most_common(_LISTED)
    )
