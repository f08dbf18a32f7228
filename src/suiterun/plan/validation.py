"""What `suiterun validate` says of a suite that can be planned."""

from suiterun.errors import Place, Problem
from suiterun.plan.jobs import Plan
from suiterun.suite.loader import Suite
from suiterun.suite.targets import unchecked_keys


def unreadable_inputs(plan: Plan, source: str) -> list[Problem]:
    """Each would be an `input` error in a run."""
    sets = ((batch.spec.name, case.data) for batch in plan.batches for case in batch.cases)
    broken = [Problem(Place(source, 0), f"{name}: {data.problem}") for name, data in sets if data and data.problem]
    return plan.unreadable + broken


def all_warnings(plan: Plan, suite: Suite) -> list[str]:
    of_models = [f"{batch.spec.name}: {text}" for batch in plan.batches for text in batch.spec.warnings]
    of_targets = filter(None, (unchecked_keys(suite.targets[name]) for name in suite.declared))
    return list(dict.fromkeys([*plan.warnings, *of_models, *of_targets]))
