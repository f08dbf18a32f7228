"""Warnings about model keys that have no effect where they stand."""

from collections.abc import Iterator

from suiterun import limits
from suiterun.errors import COMMAND_LINE, some
from suiterun.models.recordings import Note
from suiterun.plan.cases import Cases
from suiterun.plan.settings import EVERY_MODEL, Mistakes, Reported, Settings

_RECORD_AGAIN = "`suiterun record --force` records it again"


def unused_keys(cases: Cases, recording: Note | None, compiles_ranges: bool) -> Iterator[str]:
    settings = cases.settings
    if "retry_on" in settings and not settings.get("retries"):
        yield "`retry_on` has no effect without `retries`"
    if not cases.data:
        return
    if ("data" in settings or not compiles_ranges) and (missing := _shapes_not_stored(cases)):
        advice = f"; {_RECORD_AGAIN}" if recording else ""
        yield f"`dims` and `sweep` ask for {some(missing, 3)}, which the stored data lacks and no job tests{advice}"
    if recording:
        for key in _changed_since(recording, cases):
            yield f"`{key}` is not what the stored data was recorded with, and has no effect; {_RECORD_AGAIN}"
    elif keys := _keys_for_drawing(settings):
        yield f"{' and '.join(keys)} cannot take effect, because the stored data gives the inputs"


def _shapes_not_stored(cases: Cases) -> list[str]:
    settings = cases.settings
    given = settings.group("dims")
    if "sweep" not in settings and not any(
        name != "*" or place != COMMAND_LINE for name, place in given.places.items()
    ):
        return []
    stored = [case.dims for case in cases.expand() if case.dims]
    try:
        drawn = Cases(cases.recipe.facts, [], settings, Mistakes([]))
        wanted = drawn.expand() if stored and drawn.effort <= limits.JOBS else []
    except Reported:  # Only drawing inputs would meet this mistake.
        return []
    names = [name for name in stored[0] if name not in drawn.dimensions.unbound] if wanted else []
    present = {tuple(dims.get(name) for name in names) for dims in stored}
    return [case.name for case in wanted if tuple(case.dims.get(name) for name in names) not in present]


def _changed_since(recording: Note, cases: Cases) -> Iterator[str]:
    if cases.recipe.seed != recording.seed:
        yield "seed"
    if cases.settings.get("repeats", 1) > 1 + max((item.draw for item in recording.sets.values()), default=0):
        yield "repeats"
    if recording.inputs not in (None, cases.recipe.rules_digest()):
        yield "inputs"


def _keys_for_drawing(settings: Settings) -> list[str]:
    """Those under `defaults` are there for other models, and a `shape` also gives ranges to compile for."""
    own = [layer.keys for layer in settings.layers if layer.scope != EVERY_MODEL]
    keys = [f"`{key}`" for key in ("seed", "repeats") if any(key in given for given in own)]
    rules = [rule for given in own for rule in given.get("inputs", {}).values()]
    return [*keys, "`inputs`"] if any(rule.keys() - {"shape"} for rule in rules) else keys
