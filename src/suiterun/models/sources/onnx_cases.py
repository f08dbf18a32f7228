"""ONNX's own operator cases: `onnx://node`."""

import os
import re
import subprocess
import sys
from pathlib import Path

from suiterun import globs
from suiterun.errors import InputError
from suiterun.installed import version
from suiterun.models.datasets import natural_key
from suiterun.models.sources.local import Found, walk
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, digest_of_file

_PACKAGE = Path(__file__).parents[2]
_EXPORTING_CODE = ("models/sources/onnx_export.py", "tensors/protos.py")


def find(location: str, cache: Cache) -> Found:
    address = re.fullmatch(r"onnx://node(?:/(.*))?", location)
    if not address:
        raise InputError(f"{location} is not onnx://node or onnx://node/GLOB")
    root = exported_cases(cache)
    names = [name for name in os.listdir(root) if globs.matches(name, address[1] or "*")]
    if not names:
        raise InputError(f"no ONNX case matches {location}")
    found = Found([], [])
    for name in sorted(names, key=natural_key):
        walk(f"{root}/{name}", name, found)
    return found


def exported_cases(cache: Cache) -> Path:
    exporter = [digest_of_file(_PACKAGE / name) for name in _EXPORTING_CODE]
    return cache.folder(digest_of("onnx://node", version("onnx"), exporter), _export)


def _export(folder: Path) -> None:
    """In a process of its own: building the cases runs the evaluator, and leaves 100 MB behind."""
    command = [sys.executable, "-P", "-m", "suiterun.models.sources.onnx_export", str(folder)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"cannot export ONNX's cases: {done.stderr.decode(errors='replace')[-500:]}")
