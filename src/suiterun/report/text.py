"""Users' text, made safe to show."""

import functools
import html
import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_HARMLESS_BYTES = bytes([*b"\t\n", *range(0x20, 0x7F)])
_MARKUP = re.compile("[&<>\"']")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    """Spells out the characters that XML forbids and that a terminal would obey."""
    if _UNPRINTABLE.search(text) is None:
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def printable_bytes(text: str) -> bytes:
    """For a whole file, in which bytes are far quicker to search than characters."""
    content = text.encode(errors="surrogatepass")
    suspects = content.translate(None, _HARMLESS_BYTES)
    is_clean = not suspects or _UNPRINTABLE.search(suspects.decode(errors="surrogatepass")) is None
    return content if is_clean else printable(text).encode()


def escaped(text: str) -> str:
    """For an attribute or an element of HTML or XML that no template writes."""
    return html.escape(text) if _MARKUP.search(text) else text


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
