"""Warnings about keys that have no effect where they stand."""

import functools
from collections.abc import Iterator

from suiterun import limits
from suiterun.errors import COMMAND_LINE, some
from suiterun.plan.cases import Cases
from suiterun.plan.tolerances import JobTolerances
from suiterun.sources.data_notes import RecordingNote
from suiterun.spec.space import SHARED
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.keys import EVERY_MODEL, NO_REFERENCE, ModelSettings
from suiterun.suite.known import KnownFailures
from suiterun.suite.loader import Suite

_RECORD_AGAIN = "`suiterun record --force` records it again"


def unused_keys(
    cases: Cases, recording: RecordingNote | None, compiles_ranges: bool, tolerances: JobTolerances
) -> Iterator[str]:
    settings = cases.settings
    if settings.retry_on and not settings.retries:
        yield "`retry_on` has no effect without `retries`"
    opinion = settings.second_opinion
    if opinion and not cases.data and opinion.value == settings.reference_target != NO_REFERENCE:
        yield "`second_opinion` names the reference itself, so there is none"
    if _asks_for_values(settings) and (why := _why_no_values(cases, tolerances)):
        yield f"`values` adds no draw, because {why}"
    if cases.inputs.is_streamed:
        yield from _unused_in_a_stream(cases)
    elif tolerances.ranked and not tolerances.by_rank:
        yield "`top` has no effect without `agree` or `accuracy`"
    if not cases.data:
        return
    if (settings.data or not compiles_ranges) and (missing := _shapes_not_stored(cases)):
        advice = f"; {_RECORD_AGAIN}" if recording else ""
        yield f"`dims` and `sweep` ask for {some(missing, 3)}, which the stored data lacks and no job tests{advice}"
    if recording:
        for key in _changed_since(recording, cases):
            yield f"`{key}` is not what the stored data was recorded with, and has no effect; {_RECORD_AGAIN}"
    elif keys := _keys_for_drawing(settings):
        yield f"{' and '.join(keys)} cannot take effect, because the stored data gives the inputs"


def _why_no_values(cases: Cases, tolerances: JobTolerances) -> str | None:
    if cases.data:
        return "the stored data gives the inputs"
    if cases.inputs.is_streamed:
        return "the samples give the inputs" if cases.inputs.samples else "each step follows from the last"
    if tolerances.is_counted:
        return "such values make ties, which count against `agree`, and a conversion is not calibrated for them"
    if not any(draw.style for draw in cases.inputs.further):
        return "every input has a rule, or must keep usual values"
    return None


def _unused_in_a_stream(cases: Cases) -> Iterator[str]:
    own = [layer for layer in cases.settings.layers if layer.scope != EVERY_MODEL]
    keys = [f"`{key}`" for key in ("repeats", "sweep") if any(key in layer.places for layer in own)]
    if cases.inputs.samples and keys:
        yield f"{' and '.join(keys)} cannot take effect, because the samples are one job"
    sized = [name for layer in own for name, given in layer.dims.items() if given.value != (0,)]
    if names := [name for name in sized if name in cases.rules.emptied]:
        yield f"`dims` has no effect on {some(names)}, because the cache starts empty"


def _asks_for_values(settings: ModelSettings) -> bool:
    """Whether the model itself asks for `values`. Those under `defaults` may be there for other models."""
    return bool(settings.values) and any(layer.values and layer.scope != EVERY_MODEL for layer in settings.layers)


def _shapes_not_stored(cases: Cases) -> list[str]:
    settings = cases.settings
    # A range for "*" on the command line is what another runner's flag for compiling becomes.
    asked = [name for name, given in settings.dims.items() if (name, given.place) != (SHARED, COMMAND_LINE)]
    if not asked and not settings.sweep:
        return []
    stored = [case.dims for case in cases.expand() if case.dims]
    try:
        drawn = Cases(cases.inputs.facts, [], settings, Diagnostics(), cases.contents)
        wanted = drawn.expand() if stored and drawn.effort <= limits.JOBS else []
    except Reported:  # Only drawing inputs would meet this mistake.
        return []
    names = [name for name in stored[0] if name not in drawn.dimensions.unbound] if wanted else []
    present = {tuple(dims.get(name) for name in names) for dims in stored}
    return [case.name for case in wanted if tuple(case.dims.get(name) for name in names) not in present]


def _changed_since(recording: RecordingNote, cases: Cases) -> Iterator[str]:
    if cases.inputs.seed != recording.seed:
        yield "seed"
    if (cases.settings.repeats or 1) > 1 + max((item.draw for item in recording.sets.values()), default=0):
        yield "repeats"
    if recording.inputs not in (None, cases.inputs.rules_digest()):
        yield "inputs"


@functools.lru_cache(maxsize=16)
def _keys_for_drawing(settings: ModelSettings) -> list[str]:
    """Returns the model's own keys that only affect generated inputs. A `shape` is none, since it gives ranges too."""
    own = [layer for layer in settings.layers if layer.scope != EVERY_MODEL]
    keys = [f"`{key}`" for key in ("seed", "repeats") if any(key in layer.places for layer in own)]
    has_rules = any(given.value.rules for layer in own for given in layer.inputs.values())
    return [*keys, "`inputs`"] if has_rules else keys


def idle_devices(suite: Suite, tested: set[str]) -> Iterator[str]:
    for name, target in suite.targets.items():
        if name in tested and target.vendor == "none" and (target.devices or target.jobs_per_device > 1):
            yield f"{name} has no `vendor` and takes CPU slots, so `devices` and `jobs_per_device` have no effect"


def idle_known_failures(known: KnownFailures, ids: list[str]) -> Iterator[str]:
    used = {entry for job in ids for entry in known.matching(job)} if known.entries else set()
    if idle := [entry for entry in known.entries if entry not in used]:
        more = f" (nor do {len(idle) - 1} more)" if len(idle) > 1 else ""
        yield f"{idle[0].place}: the known failure '{idle[0].match}' matches no job{more}"
