"""Checks every target and tag that a suite names, whether or not this run selects it."""

from collections.abc import Iterator

from suiterun.errors import COMMAND_LINE, unknown
from suiterun.plan.context import Context
from suiterun.plan.selection import Selection
from suiterun.suite.keys import NO_REFERENCE, ModelKeys
from suiterun.suite.loader import Suite

STRUCTURE_TARGET = "graph"
_TREE_KEYS = ("exclude", "each", "min_models", "operators")
_NOT_INSIDE = {
    "each": (*_TREE_KEYS, "path"),
    "overrides": (*_TREE_KEYS, "targets", "overrides", "structure", "previous"),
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
            context.target(keys.reference.target, keys.places["reference"], also=(NO_REFERENCE,))
        if keys.second_opinion:
            context.target(keys.second_opinion.value, keys.second_opinion.place, also=(NO_REFERENCE,))
        for key in keys.places.keys() & _NOT_INSIDE.get(within, ()):
            context.diagnostics.add(keys.places[key], f"`{key}` has no meaning inside `{within}`")
    for name in (*selection.targets, *selection.required):
        context.target(name, COMMAND_LINE, also=(STRUCTURE_TARGET,))
    for tag in set(selection.tags) - tags:
        context.diagnostics.add(COMMAND_LINE, unknown("tag", tag, tags))


def all_layers(suite: Suite) -> Iterator[tuple[ModelKeys, str]]:
    """Every layer of model keys, and the key that it is nested in."""
    pending = [(keys, "") for layers in (suite.defaults, *suite.models.values()) for keys in layers]
    for keys, within in pending:
        pending += [(inner.value, "each") for inner in (keys.each or {}).values()]
        pending += [(inner.value, "overrides") for inner in (keys.overrides or {}).values()]
        yield keys, within
