"""Writes results.json, junit.xml and the HTML pages."""

from pathlib import Path

import msgspec

from suiterun.errors import UsageError
from suiterun.report import html, junit
from suiterun.report.folder import OutputFolder
from suiterun.results import FORMAT, Run


def write_reports(run: Run, folder: OutputFolder) -> None:
    with folder.writing("results.json") as stream:
        stream.write(msgspec.json.encode(run))
    with folder.writing("junit.xml") as stream:
        stream.writelines(junit.render(run, folder.path))
    for name, content in html.pages(run):
        with folder.writing(name) as stream:
            stream.write(content)


class _Versioned(msgspec.Struct):
    format: int


def read_results(path: Path) -> Run:
    path = path / "results.json" if path.is_dir() else path
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).format) != FORMAT:
            raise UsageError(f"{path} is in format {version}, and this suiterun reads format {FORMAT}; upgrade it")
        return msgspec.json.decode(content, type=Run)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a results.json: {error}") from None
