"""Whether a job did worse than the same job on its baseline."""

from collections.abc import Iterator

from suiterun.compare.measures import HISTOGRAM_EDGES
from suiterun.errors import count, some
from suiterun.results.bug_signature import kind_of
from suiterun.results.records import Cause, Result, traced_cause

_TENFOLD = 10
_SLOWER = 2  # Times, for two jobs that both break a limit, and were not timed in turns.
_FIRST_WRONG_BIN = HISTOGRAM_EDGES.index(1.0) + 1
#: These say nothing of the target.
_NO_VERDICT = ("unavailable", "cancelled", "input", "reference")
#: suiterun words these itself. A runtime's own words change between its versions.
_IN_OWN_WORDS = ("mismatch", "check", "unstable", "invariant", "structure", "conversion")


def has_verdict(job: Result) -> bool:
    is_judged = traced_cause(job) not in _NO_VERDICT or is_bindings_limit(job)
    return is_judged and (job.status != "skipped" or job.cause == "no-baseline")


def is_bindings_limit(job: Result) -> bool:
    """Whether a job is an `input` error only because the runtime's binding cannot carry one of its values."""
    return job.cause == "input" and job.phase is not None


def failure_of(job: Result) -> Cause | None:
    """Returns how a job with a verdict failed, whatever the known failures say of it."""
    return None if job.cause in ("unexpected-pass", "no-baseline") else traced_cause(job)


def worsening(job: Result, baseline: Result) -> str | None:
    """Says what the baseline does better, as words about it. None means that the job is no worse."""
    now, was = failure_of(job), failure_of(baseline)
    if now is None:
        return None
    if now != was:
        return f"fails with `{was}` instead" if was else "passes"
    if now in _IN_OWN_WORDS and _kind(job) != _kind(baseline):
        return "fails in another way"
    return next(_growth(job, baseline), None)


def _kind(job: Result) -> object:
    return job.invariant or kind_of(failure_of(job), job.message)


def _growth(job: Result, baseline: Result) -> Iterator[str]:
    """Yields each way in which one failure is larger than another of its kind."""
    if baseline.draw is not None and (job.draw is None or job.draw < baseline.draw):
        yield "fails only with more unusual values"
    if baseline.wrong and (more := [name for name in job.wrong if name not in baseline.wrong]):
        yield f"gets {some(more)} right"
    for now, was in _errors(job, baseline):
        if now >= _TENFOLD * was > 0:
            yield f"is off by {'far' if now > 1e6 * was else f'{now / was:,.0f} times'} less"
    now, was = (sum(own.histogram[_FIRST_WRONG_BIN:]) for own in (job, baseline))
    if now >= _TENFOLD * was > 0:
        yield f"gets only {count(was, 'value')} wrong, and not {now:,}"
    met = {measure.name for measure in baseline.loss if measure.is_met}
    yield from (f"meets `{own.name}`" for own in job.loss if own.name in met and not own.is_met)
    if job.cause == "warning" and (kinds := sorted({*job.warning_kinds} - {*baseline.warning_kinds})):
        yield f"has no `{kinds[0]}` warning"
    if (ours := job.benchmark) and (theirs := baseline.benchmark):
        yield from (f"meets `{limit}`" for limit in ours.broken if limit not in theirs.broken and theirs.broken)
        if ours.low_ms > _SLOWER * theirs.high_ms:
            yield f"takes only {theirs.median_ms:.3g} ms"


def _errors(job: Result, baseline: Result) -> Iterator[tuple[float, float]]:
    """Yields each measure of the error that both jobs have."""
    if (ours := job.error_map) and (theirs := baseline.error_map) and ours.output == theirs.output:
        yield ours.largest, theirs.largest
    if job.margin is not None and baseline.margin is not None:
        yield job.margin, baseline.margin
    earlier = {measure.name: measure.value for measure in baseline.loss}
    for measure in [own for own in job.loss if own.name in earlier and not own.is_met]:
        perfect = 0 if measure.name == "kl" else 1
        yield abs(measure.value - perfect), abs(earlier[measure.name] - perfect)
