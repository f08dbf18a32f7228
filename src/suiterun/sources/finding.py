"""Chooses the kind of source for a `path`, and finds ONNX's own operator cases for `onnx://node`."""

import os
import re
import subprocess
import sys
from pathlib import Path

from suiterun import globs
from suiterun.errors import InputError
from suiterun.graph.facts import Model
from suiterun.graph.opening import open_model
from suiterun.installed import version
from suiterun.sources.datasets import natural_key
from suiterun.sources.downloads import SCHEMES, from_hub, from_web
from suiterun.sources.local import Found, find_local, walk
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, digest_of_file

_PACKAGE = Path(__file__).parents[1]
_EXPORTING_CODE = ("sources/onnx_export.py", "tensors/protos.py")


def find_members(location: str, sha256: str | None, cache: Cache, literal_root: str = "") -> Found:
    if location.startswith("onnx://"):
        return find(location, cache)
    found = find_local(fetch(location, sha256, cache), literal_root)
    if not found.members:
        reasons = [text for _, text in found.remarks[:3]]
        raise InputError("; ".join([f"no model matches {location}", *reasons]))
    return found


def fetch(location: str, sha256: str | None, cache: Cache) -> str:
    """The local path of a file, or of the folder that an archive was unpacked into."""
    if "://" not in location:
        return location
    if location.startswith("hf://"):
        return from_hub(location, cache)
    if location.startswith(SCHEMES):
        return from_web(location, sha256, cache)
    raise InputError(f"{location} is not a path, nor an hf://, https:// or onnx:// address")


def model_at(source: str, cache: Cache) -> Model:
    members = find_members(source if "://" in source else os.path.abspath(source), None, cache).members
    if len(members) > 1 or members[0].problem:
        raise InputError(members[0].problem or f"{source} holds {len(members)} models; name one")
    return open_model(members[0].path, cache)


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
    """Writes ONNX's cases in a process of its own, since building them runs the evaluator and leaves 100 MB behind."""
    command = [sys.executable, "-P", "-m", "suiterun.sources.onnx_export", str(folder)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"cannot export ONNX's cases: {done.stderr.decode(errors='replace')[-500:]}")
