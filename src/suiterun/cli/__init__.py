"""The command line. It only parses, prints and handles signals. It imports the rest late, to keep `--help` quick."""

import io
import os
import sys
from contextlib import suppress

from suiterun.cli.dispatch import dispatch
from suiterun.redaction import masked


class _MaskedStream(io.TextIOWrapper):
    """A stream that masks secrets. Libraries print them too, as when the hub's client retries a signed URL."""

    def write(self, text: str) -> int:
        super().write(masked(text))
        return len(text)


def main() -> None:
    _fill_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    encoding = sys.stderr.encoding
    sys.stderr = _MaskedStream(sys.stderr.detach(), encoding, "backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    status = dispatch(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # Everything is closed, and a thread may still be waiting on a killed worker.


def _fill_closed_streams() -> None:
    """Fills closed standard streams, or the next file to be opened would take their number. Writes still fail."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDONLY)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
