"""Turns a suite's `path` into model files: local ones, trees, globs, and downloads."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from suiterun import globs
from suiterun.cache import Cache
from suiterun.errors import InputError
from suiterun.models.datasets import DataSet, data_sets_among, natural_key

_MODEL_SUFFIXES = (".onnx", ".onnxtxt")


class Member(NamedTuple):
    relative: str  # Its name within a tree or glob; empty for a lone file or test folder.
    path: str
    data: list[DataSet]
    tolerance_files: tuple[str, ...] = ()
    problem: str = ""


def find_members(location: str, sha256: str | None, cache: Cache, literal_root: str = "") -> list[Member]:
    """`literal_root` is the suite's folder, whose brackets and stars are not a glob."""
    if location.startswith("onnx://"):
        return _onnx_cases(location, cache)
    path = fetch(location, sha256, cache)
    if "\0" in path:
        raise InputError(f"{path!r} is not a path")
    root = literal_root if path.startswith(literal_root + "/") else ""
    if os.path.isdir(path):
        members = _tree(path, "")
    elif os.path.lexists(path) or not globs.is_glob(path[len(root) :]):
        return [Member("", path, [])]
    else:
        base = os.path.dirname(root + globs.literal_prefix(path[len(root) :]))
        found: dict[str, Member] = {}
        for match in glob.glob(path[len(base) :].lstrip("/"), root_dir=base, recursive=True):
            full, name = os.path.join(base, match), match.rstrip("/")
            lone = [Member(name, full, [])] if match.endswith(_MODEL_SUFFIXES) else []
            for member in _tree(full, name) if os.path.isdir(full) else lone:
                if member.path not in found or member.data:  # `**` reaches one model in several ways.
                    found[member.path] = member
        members = sorted(found.values(), key=lambda member: natural_key(member.relative))
    if not members:
        raise InputError(f"no model matches {location}")
    return members


def fetch(location: str, sha256: str | None, cache: Cache) -> str:
    """The local path of a file, or of the folder that an archive was unpacked into."""
    if "://" not in location:
        return location
    from suiterun.models import downloads

    if location.startswith("hf://"):
        return downloads.from_hub(location, cache)
    if location.startswith(("https://", "http://")):
        return downloads.from_web(location, sha256, cache)
    raise InputError(f"{location} is not a path, nor an hf://, https:// or onnx:// address")


def _onnx_cases(location: str, cache: Cache) -> list[Member]:
    from suiterun.models.conformance import exported_cases

    found = re.fullmatch(r"onnx://node(?:/(.*))?", location)
    if not found:
        raise InputError(f"{location} is not onnx://node or onnx://node/GLOB")
    root = exported_cases(cache)
    names = sorted((name for name in os.listdir(root) if globs.matches(name, found[1] or "*")), key=natural_key)
    if not names:
        raise InputError(f"no ONNX case matches {location}")
    return [member for name in names for member in _tree(f"{root}/{name}", name)]


def _tree(folder: str, relative: str) -> list[Member]:
    return list(_walk(folder.rstrip("/") or "/", relative, ()))


def _walk(folder: str, relative: str, trail: tuple[str, ...]) -> Iterator[Member]:
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX"))]
        data, others = data_sets_among(entries)
    except OSError as error:
        yield Member(relative, folder, [], problem=f"cannot read {error.filename}: {error.strerror}")
        return
    models = sorted((entry for entry in entries if entry.name.endswith(_MODEL_SUFFIXES)), key=lambda entry: entry.name)
    models = [entry for entry in models if not entry.is_dir()]
    tolerance_files = tuple(sorted(entry.path for entry in entries if entry.name in ("data.json", "config.txt")))
    prefix = f"{relative}/" if relative else ""
    if data and not models:
        yield Member(relative, folder, [], problem=f"{folder} holds data sets but no model")
    for model in models:
        named_by_folder = len(models) == 1 and (data or relative)
        yield Member(relative if named_by_folder else prefix + model.name, model.path, data, tolerance_files)
    for entry in sorted(others, key=lambda entry: natural_key(entry.name)):
        if not entry.is_symlink():
            yield from _walk(entry.path, prefix + entry.name, trail)
        elif (real := os.path.realpath(entry.path)) not in trail and not f"{os.path.realpath(folder)}/".startswith(
            f"{real}/"
        ):
            yield from _walk(entry.path, prefix + entry.name, (*trail, real))
