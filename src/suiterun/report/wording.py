"""The plain words that all reports share: for causes, for whose fault a failure is, and for files, limits and speed."""

from suiterun.results.records import GRAPH_TARGET, Cause, Latency, Result, Run

THE_FILE = "the file itself"
#: What each cause is called, as a noun that can be counted.
_NOUNS: dict[Cause | None, str] = {
    "mismatch": "wrong answer",
    "check": "failed check",
    "unstable": "unsteady result",
    "invariant": "broken invariant",
    "conversion": "changed network",
    "structure": "changed structure",
    "slow": "slowdown",
    "fallback": "fallback",
    "unexpected-pass": "outdated known failure",
    "warning": "forbidden warning",
    "unsupported": "unsupported feature",
    "load": "failed load",
    "run": "failed run",
    "crash": "crash",
    "timeout": "timeout",
    "memory": "memory overrun",
    "unavailable": "missing runtime",
    "cancelled": "cancelled job",
    "input": "bad input",
    "reference": "failed reference",
    "known": "job that is not run",
    "no-baseline": "missing baseline",
}
_OF_THE_RUNTIME = ("unsupported", "load", "run", "crash", "timeout", "memory", "fallback", "unstable")
_FAULTS: dict[Cause | None, str] = {
    "input": "The suite or its files are at fault, and no runtime.",
    "unexpected-pass": "The suite is at fault: its list of known failures is out of date.",
    "unavailable": "This machine's set-up is at fault, and no model.",
    "reference": "The reference is at fault, so the target was not judged.",
}


def noun_for(job: Result) -> str:
    return "failed build" if job.compile_only and job.cause == "load" else _NOUNS.get(job.cause, str(job.cause))


def target_in_words(target: str) -> str:
    return THE_FILE if target == GRAPH_TARGET else target


def on_targets(who: str, targets: str) -> str:
    return f"{who}, {THE_FILE}" if targets == GRAPH_TARGET else f"{who} on {targets}"


def place_of(job: Result) -> str:
    return on_targets(job.model, job.target)


def tested_file(run: Run, job: Result) -> str:
    model = run.models.get(job.model)
    return job.files[0] if job.files else (model.gate.new if model.gate else model.source) if model else job.model


def other_file(run: Run, job: Result) -> str:
    """Returns the file or the stored data that gave the expected outputs. It is empty for the model's own file."""
    model = run.models.get(job.model)
    standard = model.standards.get(job.target) if model else None
    return model.gate.old if model and model.gate else standard.reference_file if standard else ""


def expected_side(run: Run, job: Result) -> str:
    """Returns a name for whatever gave the expected outputs."""
    return "the stored data" if job.reference == "stored data" else other_file(run, job) or job.reference or ""


def comparison(run: Run, job: Result) -> str:
    """Says what a job compares."""
    other = other_file(run, job)
    if job.reference == "none":
        return "Nothing is compared, since the suite says `reference: none`"
    if job.reference == "stored data":
        return f"The outputs on {job.target} are compared with stored ones{f' from {other}' if other else ''}"
    if other:
        return f"{tested_file(run, job)} on {job.target} is compared with {other} on {job.reference}"
    return f"The outputs on {job.target} are compared with those of the same file on {job.reference}"


def whose_fault(run: Run, job: Result) -> str:
    """Says in a sentence whose fault a failure is. It is empty where nothing tells."""
    info, timed = run.targets.get(job.target), job.benchmark if job.cause in ("slow", "memory") else None
    runtime = f"{info.label} ({job.target})" if info and info.label else job.target
    is_invalid = "ONNX's checker refuses this model" in job.message
    is_slower_file = timed is not None and timed.baseline == "previous"
    if job.blame == "model" or job.cause in ("conversion", "structure") or is_slower_file:
        return f"The model's file is at fault: {tested_file(run, job)}."
    if is_invalid:
        return f"The model's file may be at fault, since it is not valid ONNX: {tested_file(run, job)}."
    if job.cause == "run" and job.reference == "none":
        return f"Either {runtime} or the inputs are at fault. No reference tells which."
    if timed and timed.baseline in (None, "history", "the earlier run"):
        return f"Either {runtime}, the model or this machine is at fault. No other side was timed beside it."
    if job.blame == "runtime" or timed or job.cause in _OF_THE_RUNTIME:
        return f"The runtime is at fault: {runtime}."
    if job.cause in ("mismatch", "invariant"):
        return f"Either {runtime} or {expected_side(run, job) or 'the file'} is at fault. Nothing here tells which."
    return _FAULTS.get(job.cause, "")


def slowdown(timed: Latency) -> str:
    """Compares a latency with its baseline, if it has one."""
    if not timed.slowdown:
        return ""
    others = {"history": "usual", "previous": "the previous file", "the earlier run": "in the earlier run"}
    other = others.get(timed.baseline or "", f"on {timed.baseline}")
    return f"{timed.slowdown:.2f} times as long as {other}" + (
        f" ({timed.baseline_ms:.3g} ms)" if timed.baseline_ms else ""
    )


def timed_on(timed: Latency) -> str:
    chip = timed.hardware.removesuffix(f", {timed.threads} calling")
    return f"{chip}, with {f'{timed.threads} threads calling at once' if timed.threads > 1 else 'one call at a time'}"


def share_of_limit(share: float) -> str:
    """Words how much of the allowed error was used."""
    if share > 1:
        return f"{share:.3g} times" if share < 100 else f"{share:,.0f} times" if share < 1e6 else "far over"
    return "under 0.01%" if 0 < share < 0.0001 else f"{share * 100:.2g}%" if share < 0.1 else f"{share:.0%}"
