"""The thresholds that a job is held to, and whether it passes now only because the suite asks less of it."""

import math
from collections.abc import Iterator

from suiterun.compare.tolerance import CEILINGS_OF_LOSS, FLOORS_OF_LOSS, LOSS_KEYS, Tolerance
from suiterun.errors import some
from suiterun.results.identity import SETTINGS_CHANGED, Circumstances
from suiterun.results.records import Allowed, Result, Standard
from suiterun.spec.job import JobSpec
from suiterun.suite.key_table import Limit, keys_in
from suiterun.suite.keys import BenchmarkKeys, ModelKeys, ModelSettings, StableKeys

_USUAL = Tolerance()
USUAL_TOLERANCE = Allowed(is_default=True, rtol=1e-3, atol=1e-3)
_CEILINGS, _FLOORS = (
    ("rtol", "atol", "measured", "top", *CEILINGS_OF_LOSS),
    ("cosine", "snr_db", "agree", "accuracy", *FLOORS_OF_LOSS),
)
_MODES = {"exact": "exact values", "shape": "the right shape, with any values", "ignore": "no test at all"}
# A change of the suite is the way to mend these.
_OF_THE_SUITE = ("input", "reference", "unavailable", "unexpected-pass", "warning")
#: By the first word of a name in `Standard.limits`. Those of `checks` and of a target are in no table of keys.
_LIMITS = {
    **dict.fromkeys(("finite", "shape", "minimum"), Limit(("check",), looser=-1)),
    "maximum": Limit(("check",), looser=1),
    "min_offload": Limit(("fallback",), looser=-1),
    **{
        name: key.limit
        for group in (ModelKeys, StableKeys, BenchmarkKeys)
        for name, key in keys_in(group).items()
        if key.limit
    },
}


def standard_of(spec: JobSpec, settings: ModelSettings) -> Standard:
    """Returns what a job is held to. Files are named as the suite writes them, since agents' workspaces differ."""
    source = (settings.reference.source if settings.reference else None) or settings.previous
    written = source.path if source else settings.data
    return Standard(
        reference_file=written.value if written else "",
        reference_digest=spec.reference.model.digest[:16] if spec.reference and spec.variant else "",
        tolerances={name: _allowed(own) for name, own in spec.tolerances.items() if own != _USUAL},
        limits={key: value for key, value in (_written(settings) | dict(_limits(spec))).items() if value is not None},
    )


def _allowed(tolerance: Tolerance) -> Allowed:
    if tolerance.mode != "values":
        return Allowed(mode=tolerance.mode)
    return Allowed(
        is_default=tolerance.is_default,
        rtol=tolerance.bound("rtol", tolerance.base) if tolerance.elementwise else None,
        atol=tolerance.bound("atol", tolerance.base) if tolerance.elementwise else None,
        measured=tolerance.measured,
        cosine=tolerance.cosine,
        snr_db=tolerance.snr_db,
        agree=tolerance.agree,
        accuracy=tolerance.accuracy,
        top=tolerance.top if tolerance.counts_classes else None,
        **{key: getattr(tolerance, key) for key in LOSS_KEYS},
        mask=tolerance.mask if tolerance.mask_axes else None,
    )


def _written(settings: ModelSettings) -> dict[str, float | None]:
    """Returns each key that is a limit and a plain number. `_limits` gives the others, and those with defaults."""
    limits = {name: getattr(settings, name) for name, key in keys_in(ModelKeys).items() if key.limit}
    return {name: value for name, value in limits.items() if isinstance(value, int | float)}


def _limits(spec: JobSpec) -> Iterator[tuple[str, float | None]]:
    """Yields each limit with its figure. A name begins with the suite's key, and a test with no figure counts as 1."""
    inputs, limits = spec.inputs, spec.load.limits
    yield from (("timeout", limits.timeout), ("load_timeout", limits.load_timeout))
    yield "min_offload", spec.load.target.min_offload or None
    yield "repeats", inputs.repeats if inputs.repeats > 1 else None
    yield "steps", inputs.steps.count if inputs.steps else None
    yield "samples", inputs.samples.count if inputs.samples else None
    yield from ((f"values {further.kind}", 1) for further in inputs.further if further.style)
    yield from ((f"invariants {name}", 1) for name in spec.invariants.checked if spec.invariants.have_a_job)
    if spec.benchmark:
        yield from (("max_latency", spec.benchmark.max_latency), ("max_slowdown", spec.benchmark.max_slowdown))
    if stable := spec.stable:
        yield from (("stable", stable.runs), ("exact", 1 if stable.exact else None), ("max_growth", stable.max_growth))
    for name, wanted in spec.checks.items():
        yield f"finite of {name}", 1 if wanted.finite else None
        yield f"shape of {name}", 1 if wanted.shape is not None else None
        for end, value in zip(("minimum", "maximum"), wanted.range or (), strict=False):
            yield f"{end} of {name}", value if math.isfinite(value) else None


def tolerance_in_words(allowed: Allowed) -> str:
    if allowed.mode != "values":
        return _MODES.get(allowed.mode, allowed.mode)
    if allowed.is_default:
        text = "the default" if allowed.rtol == USUAL_TOLERANCE.rtol else f"the default of {allowed.rtol:g}"
    else:
        figures = {key: getattr(allowed, key) for key in (*_CEILINGS, *_FLOORS)}
        text = ", ".join(_limit_in_words(*own) for own in figures.items() if own[1] is not None) or "no limit"
    return f"{text} under the mask {allowed.mask}" if allowed.mask else text


def _limit_in_words(key: str, value: float) -> str:
    if key == "measured":
        return f"{'' if value == 1 else f'{value:g} times '}what rounding explains"
    bound = " of at least" if key in _FLOORS else " of at most" if key in CEILINGS_OF_LOSS else ""
    return f"{key}{bound} {value:g}"


def relaxations(
    job: Result, cause: str | None, then: Circumstances, now: Circumstances, differences: list[str]
) -> list[str]:
    """Says what a job that failed with `cause` is no longer held to.

    A fix gives nothing, and so does a vague record.
    """
    if cause == "warning":
        return ["Its warning no longer counts as a failure"] if job.warnings else []
    if job.reference == "none" and cause in ("mismatch", "reference"):
        return ["It has no reference any more, so its outputs are not compared"]
    old, new = then.models.get(job.model), now.models.get(job.model)
    if not (old and new) or cause in _OF_THE_SUITE:
        return []
    if job.case == "structure" and cause == "structure":
        return ["The model is the same, and what it is held to changed"] * (old.digest == new.digest)
    was, given = old.standards.get(job.target), new.standards.get(job.target)
    if not (was and given):
        return []
    found = [*(_of_tolerances(was, given) if cause == "mismatch" else ()), *_of_limits(was, given, cause)]
    if not found and differences == [SETTINGS_CHANGED]:
        return ["Only the suite's settings for it changed, and not the model or the runtime"]
    return found


def _of_tolerances(was: Standard, now: Standard) -> Iterator[str]:
    if was.reference_file and not now.reference_file:
        yield f"It is no longer compared with {was.reference_file}"
    changes: dict[tuple[str, str], list[str]] = {}
    for name in was.tolerances | now.tolerances:
        old, new = (side.tolerances.get(name, USUAL_TOLERANCE) for side in (was, now))
        if is_looser(new, old):
            changes.setdefault((tolerance_in_words(old), tolerance_in_words(new)), []).append(name)
    yield from (f"Its tolerance for {some(names, 3)} went from {old} to {new}" for (old, new), names in changes.items())


def is_looser(new: Allowed, old: Allowed) -> bool:
    """Whether it may pass an answer that the old one fails."""
    if new.mode != "values" or old.mode != "values":
        modes = ["exact", "values", "shape", "ignore"]
        return modes.index(new.mode) > modes.index(old.mode)
    if new.mask not in (None, old.mask):
        return True
    if old.is_default and new.measured and new.measured <= 1:  # That is the default, against a reference.
        return False
    directions = dict.fromkeys(_CEILINGS, 1) | dict.fromkeys(_FLOORS, -1)
    return any(_has_eased(getattr(old, key), getattr(new, key), sign) for key, sign in directions.items())


def _has_eased(old: float | None, new: float | None, direction: int) -> bool:
    return old is not None and (new is None or direction * new > direction * old)


def _of_limits(was: Standard, now: Standard, cause: str | None) -> Iterator[str]:
    for key, old in was.limits.items():
        kind, _, rest = key.partition(" ")
        (causes, direction), new = _LIMITS.get(kind, ((), 1)), now.limits.get(key)
        if cause in causes and _has_eased(old, new, direction):
            name = f"`{kind}` {rest}".strip()
            yield f"Its {name} is gone" if new is None else f"Its {name} went from {old:g} to {new:g}"
