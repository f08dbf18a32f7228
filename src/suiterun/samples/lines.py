"""Reads a file of text a line at a time."""

from collections.abc import Iterator

from suiterun import limits
from suiterun.errors import InputError
from suiterun.storage.files import lfs_hint


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number."""
    if hint := lfs_hint(path):
        raise InputError(f"cannot read {path}{hint}")
    try:
        with open(path, encoding="utf-8-sig") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limits.LINE_CHARACTERS + 1), ""), 1):
                if len(text := line.removesuffix("\n")) > limits.LINE_CHARACTERS:
                    raise InputError(f"{path}:{number} is over the limit of {limits.LINE_CHARACTERS:,} characters")
                if text.strip():
                    yield number, text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
