"""Streams the rows of a table: CSV, TSV, JSON Lines or Parquet."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from suiterun import limits
from suiterun.errors import InputError, some
from suiterun.samples.lines import read_lines
from suiterun.storage.files import lfs_hint

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_DELIMITERS = (",", ";", "\t")
_MOST_TITLE_ROWS = 20
_ROWS_AT_ONCE = 1024


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # Up to and with the header.


def read_rows(path: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Yields these columns of each row that is not empty. Their names may have any letter case. Raises InputError."""
    if hint := lfs_hint(path):
        raise InputError(f"cannot read {path}{hint}")
    try:
        import pyarrow
    except ImportError:
        raise InputError("`table` needs the package pyarrow: install suiterun with its extra `tables`") from None
    kind = path.lower().rpartition(".")[2]
    if f".{kind}" not in SUFFIXES:
        raise InputError(f"{path} is no table that suiterun reads; save it as one of {', '.join(SUFFIXES)}")
    try:
        yield from {"csv": _from_csv, "tsv": _from_csv, "parquet": _from_parquet}.get(kind, _from_json_lines)(
            path, columns
        )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except (pyarrow.ArrowException, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table: {_without_content(str(error))}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _without_content(complaint: str) -> str:
    """Shortens pyarrow's complaint, which quotes the row."""
    if "invalid UTF8" in complaint:
        return "it is not UTF-8 text; save it with that encoding"
    words, marker, rest = complaint.partition(", got ")
    return f"{words}{marker}{rest.partition(':')[0]}; a cell that holds the delimiter needs quotes" if marker else words


def _places(path: str, columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """Finds the columns among a table's own."""
    found = []
    for column in columns:
        exact = [place for place, name in enumerate(names) if name == column]
        places = exact or [place for place, name in enumerate(names) if _plain(name) == _plain(column)]
        if len(places) != 1:
            listed = some(filter(None, names), 30) or "none"
            raise InputError(
                f"{path} has {'more than one' if places else 'no'} column {column}; its columns are {listed}"
            )
        found += places
    return found


def _plain(name: str) -> str:
    return name.strip().casefold()


def _from_csv(path: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    import pyarrow.csv

    header = _header_of(path, columns)
    places, keys = _places(path, columns, header.names), [str(place) for place in range(len(header.names))]

    def short_row(row: Any) -> str:
        return "error" if row.text.strip(" \t,;") else "skip"

    with open(path, "rb") as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=header.lines, column_names=keys, block_size=4 * limits.LINE_CHARACTERS
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=short_row
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pyarrow.string())),
        )
        for batch in reader:
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                if any(cell.strip() for cell in row):
                    yield [row[place] for place in places]


def _header_of(path: str, columns: Sequence[str]) -> _Header:
    """Finds the first row that names the columns. A spreadsheet may put a title above it, and use semicolons."""
    with open(path, encoding="utf-8-sig", newline="") as stream:
        lines = list(itertools.islice(iter(lambda: stream.readline(limits.LINE_CHARACTERS), ""), _MOST_TITLE_ROWS))
    wanted = set(map(_plain, columns))
    rows = [
        _Header(next(csv.reader([line[:100_000]], delimiter=own), []), own, number)
        for number, line in enumerate(lines, 1)
        for own in _DELIMITERS
    ]
    if not rows:
        raise InputError(f"{path} is empty")

    def fitness(row: _Header) -> tuple[int, int, int]:
        named = len(wanted.intersection(map(_plain, row.names)))
        is_usual = row.delimiter == ("\t" if path.lower().endswith(".tsv") else ",")
        return named, -row.lines if named else min(sum(map(bool, row.names)), 2), is_usual or len(row.names) > 1

    return max(rows, key=fitness)


def _from_parquet(path: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    import pyarrow.parquet

    with open(path, "rb") as stream:
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        wanted = [names[place] for place in _places(path, columns, names)]
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=list(dict.fromkeys(wanted)), use_threads=False):
            rows = ([row[name] for name in wanted] for row in batch.to_pylist())
            yield from (row for row in rows if any(cell is not None for cell in row))


def _from_json_lines(path: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Reads a line at a time, since pyarrow refuses a column whose type changes, even one that is not used."""
    for number, line in read_lines(path):
        try:
            row = msgspec.json.decode(line, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise InputError(f"{path}:{number} is not one JSON object: {error}") from None
        if row:
            cells = list(row.values())
            yield [cells[place] for place in _places(f"{path}:{number}", columns, list(row))]
