"""Warnings, each of a kind that `fail_on` or `--strict` can make red."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar, get_args

from msgspec.structs import replace

from suiterun.results.records import Result, Run, RunError, WarningKind

#: A note only informs, so nothing makes it red.
FAILABLE: tuple[WarningKind, ...] = tuple(kind for kind in get_args(WarningKind) if kind != "note")
_ERROR_NAME = "warning: "
_Warned = TypeVar("_Warned", Result, Run)


class TypedWarning(NamedTuple):
    """A warning with its kind."""

    kind: WarningKind
    text: str


def of_kind(kind: WarningKind, texts: Iterable[str]) -> list[TypedWarning]:
    return [TypedWarning(kind, text) for text in texts]


def warnings_of(record: Result | Run) -> Iterator[TypedWarning]:
    """Yields a record's warnings. Those of the first release have no kind, and count as `other`."""
    for position, text in enumerate(record.warnings):
        yield TypedWarning(record.warning_kinds[position] if position < len(record.warning_kinds) else "other", text)


def warned(record: _Warned, *warnings: TypedWarning) -> _Warned:
    """Returns the record with the warnings that it does not have yet."""
    new = [warning for warning in dict.fromkeys(warnings) if warning.text not in record.warnings]
    if not new:
        return record
    kinds, texts = zip(*warnings_of(record), *new, strict=True)
    return replace(record, warnings=texts, warning_kinds=kinds)


def failed_if_warned(job: Result, fail_on: Collection[str]) -> Result:
    """Fails a job that passed with a warning of one of these kinds."""
    if not (job.warnings and job.status == "passed"):
        return job
    fatal = [f"{kind}: {text}" for kind, text in warnings_of(job) if kind in fail_on]
    return replace(job, status="failed", cause="warning", message="\n".join(fatal)) if fatal else job


def with_warnings_as_errors(run: Run) -> Run:
    """The run's own warnings, which belong to no job: one error for each kind in its `fail_on`."""
    by_kind: dict[str, list[str]] = {}
    for kind, text in warnings_of(run):
        if kind in run.fail_on:
            by_kind.setdefault(kind, []).append(text)
    others = [error for error in run.errors if not error.name.startswith(_ERROR_NAME)]
    errors = [RunError(name=_ERROR_NAME + kind, message="\n".join(texts)) for kind, texts in by_kind.items()]
    return replace(run, errors=(*others, *errors))


def held_strictly(run: Run) -> Run:
    """A finished run, as `--strict` would have judged it."""
    return replace(run, fail_on=FAILABLE, jobs=[failed_if_warned(job, FAILABLE) for job in run.jobs])
