"""Checks the targets and tags that a suite names, and gathers what `suiterun validate` says of it."""

from collections.abc import Iterator

from suiterun.errors import COMMAND_LINE, Place, Problem, unknown
from suiterun.graph.facts import Model
from suiterun.graph.opening import outline_of
from suiterun.plan.context import Context
from suiterun.plan.jobs import Plan, Selection
from suiterun.results.records import GRAPH_TARGET
from suiterun.spec.job import Batch
from suiterun.suite.keys import NO_REFERENCE, ModelKeys
from suiterun.suite.loader import Suite
from suiterun.suite.targets import unchecked_keys

_TREE_KEYS = ("exclude", "each", "min_models", "operators")
_NOT_INSIDE = {
    "each": (*_TREE_KEYS, "path"),
    "overrides": (*_TREE_KEYS, "targets", "overrides", "structure", "previous", "conversion"),
}


def check_names(selection: Selection, context: Context) -> None:
    tags: set[str] = set()
    for keys, within in all_layers(context.suite):
        tags.update(keys.tags)
        for target in keys.targets or ():
            context.target(target.value, target.place)
        for name, override in (keys.overrides or {}).items():
            context.target(name, override.place)
        if keys.reference:
            context.running_target(keys.reference.target, keys.places["reference"], also=(NO_REFERENCE,))
        if keys.second_opinion:
            context.running_target(keys.second_opinion.value, keys.second_opinion.place, also=(NO_REFERENCE,))
        for key in keys.places.keys() & _NOT_INSIDE.get(within, ()):
            context.diagnostics.add(keys.places[key], f"`{key}` has no meaning inside `{within}`")
    for name in (*selection.targets, *selection.required):
        context.target(name, COMMAND_LINE, also=(GRAPH_TARGET,))
    for tag in set(selection.tags) - tags:
        context.diagnostics.add(COMMAND_LINE, unknown("tag", tag, tags))


def all_layers(suite: Suite) -> Iterator[tuple[ModelKeys, str]]:
    """Every layer of model keys, and the key that it is nested in."""
    pending = [(keys, "") for layers in (suite.defaults, *suite.models.values()) for keys in layers]
    for keys, within in pending:
        pending += [(inner.value, "each") for inner in (keys.each or {}).values()]
        pending += [(inner.value, "overrides") for inner in (keys.overrides or {}).values()]
        yield keys, within


def unreadable_inputs(plan: Plan, source: str) -> list[Problem]:
    """Returns the problems that would be `input` errors in a run."""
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
    """Warns of the models that ONNX's checker refuses. That is no error, since runtimes take much that it does not."""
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
