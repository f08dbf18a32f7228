"""A reproducer as a page shows it. Jenkins' sandbox blocks downloads, so a small one travels as text to paste."""

import base64
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from suiterun.report.artifacts import is_within

_MOST_SHOWN, _MOST_PASTED = 16_000, 256 << 10
_TEXTS = ("README.md", "suite.yaml", "reproduce.py")


class Reproducer(NamedTuple):
    archive: str  # Relative to the output folder. Empty if it is not there.
    unpack: str  # The command that puts it where the replay command expects it.
    texts: dict[str, str]
    paste: str  # A command that writes the archive. Empty if it is too large.


def read_reproducer(folder: Path, name: str) -> Reproducer:
    if not is_within(name, "repro"):
        return Reproducer("", "", {}, "")
    archive, texts, paste = folder / f"{name}.zip", {}, ""
    for file in _TEXTS:
        with suppress(OSError), open(folder / name / file, encoding="utf-8", errors="replace") as stream:
            texts[file] = stream.read(_MOST_SHOWN) + ("…" if stream.read(1) else "")
    if not archive.is_file():
        return Reproducer("", "", texts, "")
    if archive.stat().st_size <= _MOST_PASTED:
        content = base64.encodebytes(archive.read_bytes()).decode()
        paste = f"base64 -d > {shlex.quote(archive.name)} <<'END-OF-ZIP'\n{content}END-OF-ZIP"
    unpack = shlex.join(["python3", "-m", "zipfile", "-e", f"./{archive.name}", str(Path(name).parent)])
    return Reproducer(f"{name}.zip", unpack, texts, paste)
