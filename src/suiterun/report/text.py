"""Users' text, made safe to show."""

import functools
import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    """Spells out the characters that XML forbids and that a terminal would obey."""
    if _UNPRINTABLE.search(text) is None:
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def shortened(text: str, most: int) -> str:
    """Cut between words where it can be, since half a number reads as another number."""
    if len(text) <= most:
        return text
    space = text.rfind(" ", most // 2, most)
    return text[: space if space > 0 else most - 1] + "…"


def first_line(text: str, most: int = 300) -> str:
    return shortened(text.partition("\n")[0], most)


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
