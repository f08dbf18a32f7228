"""A runtime's Chrome trace, and the operators that cost most in it."""

import json
from collections import Counter
from collections.abc import Iterator

from suiterun.files import Artifact, File, safe_name
from suiterun.results import OperatorCost, Profile
from suiterun.schedule.session import Session
from suiterun.schedule.worker import Fault

_LISTED = 10


def collect_profile(session: Session, model: str) -> Iterator[Artifact | Profile]:
    if not (session.loads and session.worker and session.worker.alive):
        return
    try:
        path = session.call("run", {"op": "end_profile"}, session.setup.limits.load_timeout)[0]["trace"]
    except Fault:
        return
    if not path:
        return
    microseconds: Counter[tuple[str, str]] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    with open(path, encoding="utf-8", errors="replace") as stream:
        for event in json.load(stream, strict=False):
            if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
                key = event["args"]["op_name"], event["args"]["provider"]
                microseconds[key] += event["dur"]
                calls[key] += 1
    target = session.setup.target.name
    trace = f"profiles/{safe_name(f'{model}-{target}')}.json"
    costs = tuple(
        OperatorCost(op=op, provider=provider, calls=calls[op, provider], total_ms=total / 1000)
        for (op, provider), total in microseconds.most_common(_LISTED)
    )
    yield Artifact(trace, File(path))
    yield Profile(model=model, target=target, trace=trace, operators=costs)
