"""Whether a job that used to fail passes only because the suite asks less of it."""

from collections.abc import Iterator

from suiterun.errors import some
from suiterun.identity import SETTINGS_CHANGED, Circumstances
from suiterun.results import Allowed, Result, Standard
from suiterun.suite.key_table import Limit, keys_in
from suiterun.suite.keys import BenchmarkKeys, ModelKeys, StableKeys

USUAL_TOLERANCE = Allowed(is_default=True, rtol=1e-3, atol=1e-3)
_CEILINGS, _FLOORS = ("rtol", "atol", "measured", "top"), ("cosine", "snr_db", "agree", "accuracy")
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


def tolerance_in_words(allowed: Allowed) -> str:
    if allowed.mode != "values":
        return allowed.mode
    if allowed.is_default:
        text = "the default" if allowed.rtol == USUAL_TOLERANCE.rtol else f"the default of {allowed.rtol:g}"
    else:
        figures = {key: getattr(allowed, key) for key in (*_CEILINGS, *_FLOORS)}
        text = ", ".join(f"{key} {value:g}" for key, value in figures.items() if value is not None)
    return f"{text} under the mask {allowed.mask}" if allowed.mask else text


def relaxations(
    job: Result, cause: str | None, then: Circumstances, now: Circumstances, differences: list[str]
) -> list[str]:
    """In words. Empty for a fix, or where the record of the night on which it failed with `cause` cannot tell."""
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
