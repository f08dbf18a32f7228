"""What a run covers and what it leaves out: the same short block in the terminal, on the page and in summary.md."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from suiterun.errors import count, some
from suiterun.history.database import FEWEST_NIGHTS
from suiterun.report.overview import models_of
from suiterun.report.strength import Strength, under
from suiterun.report.wording import on_targets
from suiterun.results.records import CONVERSION_JOB, GRAPH_TARGET, INVARIANTS_JOB, Result, Run, TargetInfo
from suiterun.results.warnings import warnings_of
from suiterun.text import agreeing, first_line, joined

_MOST_TARGETS, _MOST_REASONS = 12, 5
_CHECKS = {
    INVARIANTS_JOB: "that an answer does not depend on its batch, padding or cache",
    CONVERSION_JOB: "that the converted file is the same network as its source",
    "interface": "that the new file takes and gives what the previous one did",
    "structure": "that the graph has the structure that the suite asks for",
}


class Line(NamedTuple):
    label: str
    text: str
    section: str = ""  # The part of the first page that says more.


class KnownReason(NamedTuple):
    reason: str
    jobs: list[Result]

    @property
    def where(self) -> str:
        targets = some(dict.fromkeys(job.target for job in self.jobs), 3)
        return f"{count(len(self.jobs), 'job')} of {on_targets(models_of(self.jobs, 1), targets)}"


def coverage(run: Run) -> list[Line]:
    return [
        *_ran(run),
        *_also_checked(run),
        *_only_compiled(run),
        *_skipped(run),
        *_speed_not_judged(run),
        *_limited(run),
        *_proved_less(run),
        *_unproven(run),
    ]


def known_reasons(run: Run) -> list[KnownReason]:
    """Groups the known failures by their reason. The reason with most jobs comes first."""
    found: dict[str, list[Result]] = {}
    for job in run.jobs:
        if job.known and not job.red:
            found.setdefault(job.known, []).append(job)
    return sorted(map(KnownReason, found, found.values()), key=lambda known: -len(known.jobs))


def untested_targets(run: Run) -> list[str]:
    """Returns the targets whose jobs were all skipped, because they or their reference did not start."""
    tried = {job.target for job in run.jobs if job.status != "skipped" or job.cause != "unavailable"}
    return [target for target in dict.fromkeys([job.target for job in run.jobs]) if target not in tried]


def hardware_of(info: TargetInfo) -> str:
    devices = some(info.devices, 4)
    return f"{devices}, which is not a GPU" if info.software else f"the CPU, {devices}" if info.on_cpu else devices


def _tried(run: Run) -> list[Result]:
    return [job for job in run.jobs if job.cause not in ("unavailable", "cancelled", "known")]


def has_only_compiled(run: Run) -> bool:
    """Whether models were compiled, and none ran."""
    on_targets = [job for job in _tried(run) if job.target != GRAPH_TARGET]
    return bool(on_targets) and all(job.compile_only for job in on_targets)


def _only_compiled(run: Run) -> Iterator[Line]:
    for target, models in Counter(job.target for job in _tried(run) if job.compile_only).most_common(_MOST_TARGETS):
        runtime = f" ({run.targets[target].label})" if target in run.targets else ""
        yield Line("Compiled only", f"{count(models, 'model')} for {target}{runtime}, so no answer was checked there")


def _ran(run: Run) -> Iterator[Line]:
    compiling = {name for name, info in run.targets.items() if info.compile_only}
    ran = Counter([job.target for job in _tried(run) if not (job.compile_only or job.target in compiling)])
    by_hardware: dict[str, list[str]] = {}
    started = [info for name, info in run.targets.items() if ran[name] and info.state == "ready"]
    for info in started[:_MOST_TARGETS]:
        words = f"{info.name} ({info.runtime} {info.version}, {count(ran[info.name], 'job')})"
        by_hardware.setdefault(hardware_of(info), []).append(words)
    yield from (Line("Ran", f"{joined(targets)} on {where}") for where, targets in by_hardware.items())
    if len(started) > _MOST_TARGETS:
        yield Line("Ran", count(len(started) - _MOST_TARGETS, "more target"))
    if not started:
        yield Line("Ran", "no model")


def _also_checked(run: Run) -> Iterator[Line]:
    """Yields the checks that compare no answer with a reference's."""
    by_case: dict[str, list[Result]] = {}
    for job in run.jobs:
        if (
            (job.target == GRAPH_TARGET or job.case == INVARIANTS_JOB)
            and job.case in _CHECKS
            and job.status != "skipped"
        ):
            by_case.setdefault(job.case, []).append(job)
    for case, jobs in by_case.items():
        failing = [job for job in jobs if job.cause]
        doubtful = [job for job in jobs if {"rounding", "weak"} & {*job.warning_kinds}]
        but = f"; see the warnings on {models_of(doubtful)}" if doubtful else ""
        but = f"; this fails for {models_of(failing)}" if failing else but
        yield Line("Checked", f"{_CHECKS[case]} ({count(len({job.model for job in jobs}), 'model')}){but}")


def _proved_less(run: Run) -> Iterator[Line]:
    strength, passes = Strength(run), [job for job in run.jobs if job.status == "passed"]
    by_limit: dict[str, list[Result]] = {}
    for job in passes:
        if limit := strength.loose_limit(job):
            by_limit.setdefault(limit, []).append(job)
    kinds = [(jobs, f"passed {under(limit)}") for limit, jobs in by_limit.items()]
    if len(kinds) > _MOST_REASONS:
        kinds = [([job for jobs, _ in kinds for job in jobs], "passed under looser limits of the suite's own")]
    in_pieces = "had to be judged piece by piece, since rounding explains a large error in the whole model"
    kinds += [([job for job in passes if job.pieces], in_pieces)]
    kinds += [([job for job in passes if "weak" in job.warning_kinds], "passed a weak test; the warnings say why")]
    for jobs, words in kinds:
        if jobs:
            yield Line("Proved less", f"{count(len(jobs), 'job')} of {models_of(jobs)} {words}", "models")


def _skipped(run: Run) -> Iterator[Line]:
    skipped = [job for job in run.jobs if job.status == "skipped" and job.cause != "no-baseline"]
    by_reason: dict[str, Counter[str]] = {}
    for job in skipped:
        if job.cause != "known" or not job.known:  # Those stand among the known failures.
            by_reason.setdefault(" ".join(job.message.split()), Counter())[job.target] += 1
    for reason, targets in list(by_reason.items())[:_MOST_TARGETS]:
        names = [f"{target} ({count(jobs, 'job')})" for target, jobs in targets.items()]
        yield Line("Skipped", f"{some(names, 6)}: {first_line(reason, 500)}")
    if len(by_reason) > _MOST_TARGETS:
        yield Line("Skipped", f"more jobs, for {count(len(by_reason) - _MOST_TARGETS, 'other reason')}")


def without_baseline(run: Run) -> list[Result]:
    return [job for job in run.jobs if job.cause == "no-baseline"]


def _speed_not_judged(run: Run) -> Iterator[Line]:
    if jobs := without_baseline(run):
        lacking = f"{count(len(jobs), 'job')} {agreeing(len(jobs), 'has', 'have')} no baseline"
        if run.comparison:
            yield Line("Speed not judged", f"{lacking}: {first_line(jobs[0].message)}", "latency")
            return
        needed = f"`max_slowdown` needs {FEWEST_NIGHTS} earlier runs on this hardware"
        advice = "If each run starts in a clean workspace, keep the history outside it with --history FILE"
        yield Line("Speed not judged", f"{lacking}, since {needed}. {advice}", "latency")


def _limited(run: Run) -> Iterator[Line]:
    shard = [f"shard {run.shard.index} of {run.shard.count}"] if run.shard else []
    if shard or run.filters:
        yield Line("Only", some([*shard, *run.filters], 12))
    if run.overrides:
        yield Line("With", " ".join(run.overrides))


def _unproven(run: Run) -> Iterator[Line]:
    if uncompared := [job for job in run.jobs if job.reference == "none"]:
        verb = agreeing(len(uncompared), "has", "have")
        yield Line(
            "Not compared", f"{count(len(uncompared), 'job')} {verb} no reference, in {models_of(uncompared, 5)}"
        )
    if flaky := [job for job in run.jobs if job.flaky]:
        yield Line("Flaky", f"{count(len(flaky), 'job')} passed only on a retry, in {models_of(flaky)}")
    if words := _warnings(run):
        yield Line("Warnings", words, "warnings")
    if own := Counter(job.target for job in run.jobs if job.against and job.against.change == "baseline"):
        yield Line(
            "Baseline",
            f"{count(own.total(), 'failure')} on {some(own)}, which {agreeing(own.total(), 'is', 'are')} not red",
            "known",
        )
    if known := [reason for reason in known_reasons(run) if not reason.jobs[0].is_excused_by_baseline]:
        jobs = count(sum(len(own.jobs) for own in known), "job")
        reasons = [f"{first_line(own.reason, 100)} ({count(len(own.jobs), 'job')})" for own in known[:_MOST_REASONS]]
        if len(known) > _MOST_REASONS:
            reasons = [f"{jobs}, for {len(known):,} reasons. The most common: {reasons[0]}"]
        yield from (Line("Known failures", reason, "known") for reason in reasons)
    notes = [text for kind, text in warnings_of(run) if kind == "note"]
    yield from (Line("Note", text) for text in notes[:_MOST_TARGETS])


def _warnings(run: Run) -> str:
    passes = [job for job in run.jobs if job.warnings and job.status == "passed"]
    own = [warning for warning in warnings_of(run) if warning.kind != "note"]
    parts = [f"{count(len(passes), 'job')} passed with a warning"] if passes else []
    parts += [f"the run has {count(len(own), 'warning')} of its own"] if own else []
    kinds = {kind for job in passes for kind, _ in warnings_of(job)} | {kind for kind, _ in own}
    return f"{joined(parts)} ({', '.join(sorted(kinds))})" if parts else ""
