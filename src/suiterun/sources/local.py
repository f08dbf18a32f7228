"""Models on this machine: a file, a test folder, a tree or a glob."""

import functools
import glob
import operator
import os
import re
from typing import NamedTuple

from suiterun import globs
from suiterun.errors import InputError
from suiterun.sources.data_notes import tolerance_files
from suiterun.sources.datasets import (
    MODEL_SUFFIXES,
    TENSOR_FILE,
    DataSet,
    about_dead_link,
    leads_nowhere,
    list_folder,
    looking_like_outputs,
    looks_like_data,
    natural_key,
)
from suiterun.storage.files import unreadable_folders

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]+")
_NAME = operator.attrgetter("name")


class Member(NamedTuple):
    relative: str  # Its name within a tree or glob; empty for a lone file or test folder.
    path: str
    data: list[DataSet]
    tolerance_files: tuple[str, ...] = ()
    problem: str = ""
    loose: tuple[str, ...] = ()  # Files beside it that look like test data, but are in no data set.
    is_random: bool = False


class Found(NamedTuple):
    members: list[Member]
    remarks: list[tuple[str, str]]  # On what is left out, each with the name that its folder has in the tree.


def find_local(path: str, literal_root: str) -> Found:
    """Finds the models at a local path. `literal_root`, the suite's folder, is not read as a glob."""
    if "\0" in path:
        raise InputError(f"{path!r} is not a path")
    root = literal_root if path.startswith(literal_root + "/") else ""
    found = Found([], [])
    if os.path.isdir(path):
        walk(path.rstrip("/") or "/", "", found)
    elif os.path.lexists(path) or not globs.is_glob(path[len(root) :]):
        found.members.append(Member("", path, [], loose=_loose_in(os.path.dirname(path))))
    else:
        base = os.path.dirname(root + globs.literal_prefix(path[len(root) :]))
        _add_matches(path, base, found)
    return found


def _add_matches(pattern: str, base: str, found: Found) -> None:
    loose_in, below_base = functools.cache(_loose_in), pattern[len(base) :].lstrip("/")
    for match in [*glob.glob(below_base, root_dir=base, recursive=True), *unreadable_folders(below_base, base)]:
        full, name = os.path.join(base, match), match.rstrip("/")
        if os.path.isdir(full):
            walk(full.rstrip("/"), name, found)
        elif match.endswith(MODEL_SUFFIXES):
            found.members.append(Member(name, full, [], loose=loose_in(os.path.dirname(full))))
        elif not os.path.exists(full):
            _add_dead_link(name, full, found)
        elif match.lower().endswith(MODEL_SUFFIXES):
            found.remarks.append((name, _upper_case(full)))
    distinct: dict[str, Member] = {}
    for member in found.members:
        if member.path not in distinct or member.data:  # `**` reaches one model in several ways.
            distinct[member.path] = member
    found.members[:] = sorted(distinct.values(), key=lambda member: natural_key(member.relative))


def _add_dead_link(name: str, path: str, found: Found) -> None:
    """Makes an error of a dead link that may have been a folder of tests, or those would vanish from a green run."""
    if _FILE_SUFFIX.fullmatch(os.path.splitext(path)[1]):
        found.remarks.append((name, f"{about_dead_link(path)}, so it is left out"))
    else:
        found.members.append(Member(name, path, [], problem=about_dead_link(path)))


def _loose_in(folder: str) -> tuple[str, ...]:
    try:
        return tuple(sorted(os.path.join(folder, name) for name in os.listdir(folder) if TENSOR_FILE.fullmatch(name)))
    except OSError:
        return ()


def _for_loose(paths: list[str]) -> list[DataSet]:
    """Makes an error of outputs that lie in no data set. Generated inputs would pass, whatever those outputs say."""
    if not (outputs := looking_like_outputs(paths)):
        return []
    words = f"{outputs[0]} is not read: move it into test_data_set_0, or name the model's file to draw inputs"
    return [DataSet("default", problem=words.encode(errors="backslashreplace").decode())]


def _upper_case(path: str) -> str:
    return f"{path} is left out: a model's name must end in .onnx or .onnxtxt, in lower case"


def walk(
    folder: str, relative: str, found: Found, trail: tuple[str, ...] = (), inside: list[os.DirEntry[str]] | None = None
) -> None:
    try:
        data, folders, files, remarks = list_folder(folder, inside)
    except OSError as error:
        found.members.append(Member(relative, folder, [], problem=f"cannot read {error.filename}: {error.strerror}"))
        return
    models, loose, dead = [], [], []
    for entry in sorted(files, key=_NAME):
        if entry.name.endswith(MODEL_SUFFIXES):
            models.append(entry)
        elif entry.name.lower().endswith(MODEL_SUFFIXES):
            remarks.append(_upper_case(entry.path))
        elif looks_like_data(entry.name):
            loose.append(entry.path)
        elif leads_nowhere(entry):
            dead.append(entry)
    for text in remarks:
        found.remarks.append((relative, text))
    prefix = f"{relative}/" if relative else ""
    if data and not models:
        found.members.append(Member(relative, folder, [], problem=f"{folder} holds data sets but no model"))
    tolerances = tolerance_files(files)
    for model in models:
        name = relative if len(models) == 1 and (data or relative) else prefix + model.name
        found.members.append(Member(name, model.path, data or _for_loose(loose), tolerances, loose=tuple(loose)))
    for entry in dead:
        _add_dead_link(prefix + entry.name, entry.path, found)
    for entry, below in sorted(folders, key=lambda inner: natural_key(inner.entry.name)):
        if not entry.is_symlink():
            walk(entry.path, prefix + entry.name, found, trail, below)
            continue
        real = os.path.realpath(entry.path)
        leads_back = real in trail or f"{os.path.realpath(folder)}/".startswith(f"{real}/")
        if not leads_back:
            walk(entry.path, prefix + entry.name, found, (*trail, real), below)
