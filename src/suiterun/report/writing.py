"""Writes results.json, junit.xml, summary.md and the HTML pages."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from suiterun.errors import UsageError
from suiterun.redaction import masked
from suiterun.report import html, junit, summary
from suiterun.report.folder import REPORTS, OutputFolder
from suiterun.report.layout import SiteLayout, chunks
from suiterun.report.masking import redacted_run
from suiterun.results.records import FORMAT, Run, RunError
from suiterun.results.warnings import of_kind, warned, with_warnings_as_errors


def write_reports(run: Run, folder: OutputFolder) -> Run:
    """Returns the run as written. If this raises, the JUnit that it leaves is red, or there is none."""
    try:
        pages, summary_name = folder.pages_folder(), folder.summary_name()
        folder.withdraw(filter(folder.is_foreign, REPORTS))
        run = with_warnings_as_errors(warned(redacted_run(run), *of_kind("note", folder.remarks)))
        with folder.writing("results.json") as stream:
            stream.writelines(_as_json(run))
        site = SiteLayout(run, pages)
        _write_junit(site, folder)
        with folder.writing(summary_name) as stream:
            stream.write(summary.render(site).encode())
        stale = {name for name in folder.listed() if name.startswith(f"{pages}/")}  # Such as those from before triage.
        for name, content in html.pages(site, folder.path):
            stale.discard(name)
            with folder.writing(name) as stream:
                stream.write(content)
        folder.remove(stale)
    except OSError as error:
        failure = unwritable(folder, error)
        with suppress(OSError):
            write_refusal(run.suite, failure.message, folder, keep_results=True)
            _write_junit(SiteLayout(replace(run, errors=(*run.errors, failure)), "pages"), folder)
        raise
    return run


def _as_json(run: Run) -> Iterator[bytes]:
    """Encodes a run in pieces, since a million jobs make 300 MB."""
    before, opening, after = msgspec.json.encode(replace(run, jobs=[])).partition(b'"jobs":[]')
    yield before + opening[:-1]
    for number, jobs in enumerate(chunks(run.jobs, 10_000)):
        yield b"," * bool(number) + msgspec.json.encode(jobs)[1:-1]
    yield b"]" + after


def unwritable(folder: OutputFolder, error: OSError) -> RunError:
    return RunError(name="output folder", message=f"cannot write to the output folder {folder.path}: {error.strerror}")


def _write_junit(site: SiteLayout, folder: OutputFolder) -> None:
    with folder.writing("junit.xml") as stream:
        stream.writelines(junit.render(site, folder.path))


def write_refusal(suite: str, message: str, folder: OutputFolder, keep_results: bool = False) -> None:
    """One failed case, in place of older reports that Jenkins would read as this run's."""
    suite, message = masked(suite), masked(message)
    folder.withdraw_reports(keep_results)
    with folder.writing("junit.xml") as stream:
        stream.writelines(junit.render_refusal(suite, message))
    with folder.writing(folder.summary_name()) as stream:
        stream.write(summary.render_refusal(suite, message).encode())


class _Versioned(msgspec.Struct):
    format: int


def read_results(path: Path) -> Run:
    path = path / "results.json" if path.is_dir() else path
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).format) != FORMAT:
            raise UsageError(f"{path} is in format {version}, and this suiterun reads format {FORMAT}; upgrade it")
        return redacted_run(msgspec.json.decode(content, type=Run))  # An earlier release masked nothing.
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a results.json: {error}") from None
