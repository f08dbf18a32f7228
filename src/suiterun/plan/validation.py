"""What `suiterun validate` says of a suite that can be planned."""

from collections.abc import Iterator

from suiterun.errors import Place, Problem
from suiterun.models.facts import Model
from suiterun.models.outlines import outline_of
from suiterun.plan.jobs import Batch, Plan
from suiterun.suite.loader import Suite
from suiterun.suite.targets import unchecked_keys


def unreadable_inputs(plan: Plan, source: str) -> list[Problem]:
    """Each would be an `input` error in a run."""
    sets = ((batch.spec.name, case.data) for batch in plan.batches for case in batch.cases)
    broken = [Problem(Place(source, 0), f"{name}: {data.problem}") for name, data in sets if data and data.problem]
    return plan.unreadable + broken


def all_warnings(plan: Plan, suite: Suite) -> list[str]:
    of_models = [f"{batch.spec.name}: {text}" for batch in plan.batches for _, text in batch.spec.warnings]
    of_targets = filter(None, (unchecked_keys(suite.targets[name]) for name in suite.declared))
    return list(
        dict.fromkeys([*(text for _, text in plan.warnings), *of_models, *_refused_by_checker(plan), *of_targets])
    )


def _refused_by_checker(plan: Plan) -> Iterator[str]:
    """Only a warning, since runtimes take much that the checker does not."""
    seen = {batch.spec.load.model.digest for batch in plan.batches if not batch.cases[0].data}  # The plan has said so.
    for name, role, model in _models_in(plan):
        if model.digest not in seen and (reason := outline_of(model).complaint()):
            yield f"{name}: ONNX's checker refuses {role}: {reason}"
        seen.add(model.digest)


def _models_in(plan: Plan) -> Iterator[tuple[str, str, Model]]:
    for unit in plan.units:
        if isinstance(unit, Batch):
            yield unit.spec.name, "it", unit.spec.load.model
            if unit.spec.reference:
                yield unit.spec.name, "its reference's file", unit.spec.reference.model
        elif unit.structure:
            yield unit.model, "it", unit.structure.model
