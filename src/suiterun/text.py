"""Makes users' text safe to show on a terminal, in XML and in Markdown, and words times and lists."""

import functools
import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_DIAGNOSTIC = re.compile(r"(error|exception)\b[^:\s]*: *\S", re.IGNORECASE)
_ONLY_FAILED = re.compile(r"^error\b|\b(failed|failure|errors?|exit (code|status) -?\d+)\W*$|^failed\b", re.IGNORECASE)
_LAST_WORDS = re.compile(
    r"what\(\):|Assertion .* failed|(free|malloc|realloc|munmap_chunk)\(\)|double free|corrupted|stack smashing"
    r"|Memory access fault|Fatal Python error|panicked at|ERROR: \w+Sanitizer|CHECK\(.*\) failed|Check failed"
)
_CODE = re.compile(r"`([^`\n]{1,200})`")
_PLAIN_CODE = re.compile(r"(?<!`)`([\w][\w :.,{}-]*)`(?!`)")
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    """Spells out the characters that XML forbids and that a terminal would obey."""
    if _UNPRINTABLE.search(text) is None:
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def shortened(text: str, most: int) -> str:
    """Shortens a text between words where it can, since half a number reads as another number."""
    if len(text) <= most:
        return text
    space = text.rfind(" ", most // 2, most)
    return text[: space if space > 0 else most - 1] + "…"


def first_line(text: str, most: int = 300) -> str:
    return shortened(text.partition("\n")[0], most)


def telling_line(message: str, most: int = 300) -> str:
    """Returns the line of a message that gives its reason. A compiler's first line often says only that it failed."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    if any(line.startswith("Traceback (most recent call last)") for line in lines):
        return shortened(lines[-1], most)
    if _says_little(lines[0]):
        diagnostics = (line for line in lines[1:] if _DIAGNOSTIC.search(line))
        wordy = (line for line in lines[1:] if not _says_little(line))
        return shortened(next(diagnostics, None) or next(wordy, None) or " ".join(lines), most)
    return shortened(lines[0], most)


def _says_little(line: str) -> bool:
    return line.endswith(":") or len(line.split()) < 3 or (_ONLY_FAILED.search(line) is not None and ": " not in line)


def from_the_reason(log: str) -> list[str]:
    """Returns a crashed process's log from the line that says why it died. A backtrace often follows that line."""
    lines = log.splitlines()
    reasons = [number for number, line in enumerate(lines) if _LAST_WORDS.search(line)]
    return lines[reasons[0] :] if reasons else []


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@functools.lru_cache(maxsize=256)
def when(started: str) -> str:
    """A run's start, to the minute."""
    return re.sub(r"T(\d\d:\d\d):\d\d\+00:00$", r" \1 UTC", started)


def joined(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def agreeing(number: int, one: str, several: str) -> str:
    return one if number == 1 else several


def code_spans(text: str) -> list[str]:
    """Splits a message at its backticks. Every second part is the name of a key, a flag or the like."""
    return _CODE.split(text)


def with_quotes(text: str) -> str:
    """Puts quotation marks in place of backticks, for a page that shows plain text."""
    return _CODE.sub(r"'\1'", text)


def prose(text: str) -> str:
    """Escapes a text for GitHub's Markdown, on one line, so that it also suits a heading or a table's cell.

    A plain name in backticks stays as code.
    """
    parts = _PLAIN_CODE.split(_printable(" ".join(text.split())))
    return "".join(f"`{own}`" if place % 2 else _MARKUP.sub(r"\\\g<0>", own) for place, own in enumerate(parts))


def block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *map(_printable, text.strip("\n").split("\n")), fence])


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in line)
