"""What a worker prints, kept apart for each request."""

import os
import re
from contextlib import suppress

from suiterun.redaction import masked

KEPT_BYTES = 4000
_MARK = re.compile(rb"\0suiterun (\d{1,18})\0")  # As `backends.serve` prints it.
_ALL_BUT_LAST_MARK = re.compile(b"(?:%b)+(?=%b)" % (_MARK.pattern, _MARK.pattern))
_FIRST_WORD = re.compile(r"^\S+")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def readable(printed: bytes) -> str:
    """The end of a log, masked. A word that was cut in two is dropped, since half a secret would not be recognized."""
    if not printed:
        return ""
    text = without_escapes(printed[-KEPT_BYTES:].decode(errors="replace"))
    return masked(_FIRST_WORD.sub("", text) if len(printed) >= KEPT_BYTES else text).strip()


class Log:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._section = 0  # The number of the last request that began with a mark.
        self._tails: dict[int, bytes] = {}  # By section.

    def drain(self) -> bool:
        """Reads what has been printed, and returns False once the log has closed."""
        with suppress(BlockingIOError):
            printed = os.read(self._descriptor, 1 << 16)
            silent = _ALL_BUT_LAST_MARK.match(printed)  # Most runs print nothing.
            pieces = _MARK.split(printed[silent.end() :] if silent else printed)
            for position in range(0, len(pieces), 2):
                if position:
                    self._section = int(pieces[position - 1])
                if pieces[position]:
                    self._tails[self._section] = (self._tails.get(self._section, b"") + pieces[position])[-KEPT_BYTES:]
            return bool(printed)
        return True

    def take(self, request: int) -> bytes:
        """The end of what it printed up to that request, and that has not been taken."""
        if not self._tails:
            return b""
        return b"".join([self._tails.pop(section) for section in sorted(self._tails) if section <= request])
