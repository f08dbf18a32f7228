"""Files with one item a line. Blank lines do not count."""

from collections.abc import Iterator

from suiterun import limits
from suiterun.errors import InputError
from suiterun.storage.files import lfs_hint


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each with its line's number."""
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


def read_labels(path: str) -> Iterator[int]:
    for number, line in read_lines(path):
        try:
            label = float(line)  # NumPy saves 3 as 3.000e+00.
        except ValueError:
            label = -1.0
        if not (label >= 0 and label.is_integer()):
            raise InputError(f"{path}:{number}: expected one class number, from 0, and nothing else")
        yield int(label)
