"""Reads a runtime's Chrome trace."""

from __future__ import annotations

import json
from typing import NamedTuple


class TimedOperator(NamedTuple):
    op: str
    provider: str
    microseconds: float


def timed_operators(path: str) -> list[TimedOperator]:
    """ONNX Runtime's kernel events or, in another runtime's trace, every event that has a duration.

    Raises OSError or ValueError.
    """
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
