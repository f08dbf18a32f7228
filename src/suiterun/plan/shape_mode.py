"""Whether a target compiles once for all shapes or once for each. It is decided here, before any compile."""

from typing import Literal

from suiterun.backends.spec import Workload
from suiterun.errors import some
from suiterun.models.facts import Facts
from suiterun.plan.space import Dimension
from suiterun.suite.targets import Target


def shape_mode(
    target: Target, facts: Facts, spans: dict[str, Dimension], cases: int
) -> tuple[Literal["dynamic", "static"] | None, str | None]:
    if target.shapes == "static":
        return "static", "the target says `shapes: static`"
    if not target.runtime_spec.compiles(target):
        return "dynamic" if spans else None, None
    varying = {name: (span.low, span.high) for name, span in spans.items() if span.low < span.high}
    if any(facts.inputs[name].shape is None for name in facts.required) and target.shapes == "auto":
        return "static", "an input has no declared rank"
    if not varying:
        return "static", "no dimension varies"
    if target.shapes == "dynamic":
        return "dynamic", "the target says `shapes: dynamic`"
    shapes = {name: facts.inputs[name].shape or () for name in facts.required}
    if reason := target.runtime_spec.against_dynamic(target, Workload(facts.operators, shapes, varying, cases)):
        return "static", reason
    return "dynamic", "one compile covers " + some(f"{name} {low}..{high}" for name, (low, high) in varying.items())
