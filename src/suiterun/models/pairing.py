"""Reads a stored data set, and decides which file is which of the model's inputs and outputs."""

from typing import Any

import numpy as np

from suiterun.errors import InputError, count, some
from suiterun.models.datasets import DataSet
from suiterun.models.facts import Facts
from suiterun.storage import archives
from suiterun.storage.contents import Contents
from suiterun.storage.files import File, lfs_hint
from suiterun.tensors import protos
from suiterun.tensors.dtypes import describe, dtype_named
from suiterun.tensors.files import fits
from suiterun.tensors.raw import Values
from suiterun.tensors.types import ValueType


def read_inputs(data: DataSet, facts: Facts, pins: Contents, notes: list[str]) -> Values:
    feeds = _read(data, "input", facts.inputs, facts.required, pins, notes)
    if facts.initialized:
        feeds = {name: value for name, value in feeds.items() if name in facts.feedable}
    return feeds


def read_outputs(data: DataSet, facts: Facts, pins: Contents, notes: list[str]) -> Values:
    return _read(data, "output", facts.outputs, list(facts.outputs), pins, notes)


def _read(
    data: DataSet, role: str, declared: dict[str, ValueType], needed: list[str], pins: Contents, notes: list[str]
) -> Values:
    if data.problem:
        raise InputError(data.problem)
    if data.archive:
        arrays = _from_archive(data.archive.path, f"{role}s")
        pins.confirm([data.archive.path])
        paths = [f"{data.archive.path} ({role} {number})" for number in range(len(arrays))]
        names, by_name = _by_position(paths, role, declared, needed, data), False
        values = dict(zip(names, arrays, strict=True))
    else:
        files = data.inputs if role == "input" else data.outputs
        paths, contents = [file.path for file in files], [_content(file, pins) for file in files]
        kinds = {protos.kind_of(value) for value in declared.values()}
        stored = [_stored_name(path, content, kinds, declared) for path, content in zip(paths, contents, strict=True)]
        labels = [label for label, _ in stored]
        by_name = len(set(labels)) == len(labels) and all(label in declared for label in labels)
        names = labels if by_name else _by_position(paths, role, declared, needed, data)
        values = {}
        for path, content, name, (label, proto) in zip(paths, contents, names, stored, strict=True):
            if label in declared and label != name:
                raise InputError(f"{path} is ambiguous: it is named '{label}', but stands in the place of '{name}'")
            if label != name:
                proto = protos.parse(path, content, protos.kind_of(declared[name]))
            values[name] = protos.to_value(path, proto)
        pins.confirm(data.others)
        if missing := [name for name in needed if name not in values]:
            raise _missing(data, role, len(paths), missing)
    for path, name in zip(paths, names, strict=True):
        if _is_mistagged(values[name], declared[name]):
            notes.append(f"{path} holds {describe(values[name])}, which is read as the model's {declared[name].dtype}")
            values[name] = values[name].view(dtype_named(declared[name].dtype or ""))
    if role == "input" or not by_name:  # A named output that does not fit is the comparison's business.
        for path, name in zip(paths, names, strict=True):
            if not fits(values[name], declared[name]):
                raise InputError(f"{path} holds {describe(values[name])}, but the {role} {name} is {declared[name]}")
    return values


def _is_mistagged(value: Any, declared: ValueType) -> bool:
    """Before NumPy could hold bfloat16 and float8, tools stored their bits as integers."""
    if not (isinstance(value, np.ndarray) and declared.dtype and declared.dtype.startswith(("bfloat16", "float8"))):
        return False
    return value.dtype.kind in "iu" and value.itemsize == dtype_named(declared.dtype).itemsize


def _content(file: File, pins: Contents) -> bytes:
    try:
        return pins.read(file.path)
    except OSError as error:
        raise InputError(f"cannot read {file.path}: {error.strerror}") from None


def _stored_name(path: str, content: bytes, kinds: set[str], declared: dict[str, ValueType]) -> tuple[str, Any]:
    """Each kind of message keeps its name in another field, so try each kind that the model has."""
    for kind in kinds:
        try:
            proto = protos.parse(path, content, kind)
        except InputError:
            continue
        if proto.name in declared and protos.kind_of(declared[proto.name]) == kind:
            return proto.name, proto
    return "", None


def _by_position(
    paths: list[str], role: str, declared: dict[str, ValueType], needed: list[str], data: DataSet
) -> list[str]:
    if len(paths) < len(needed):
        raise _missing(data, role, len(paths), needed[len(paths) :])
    if len(paths) not in (len(needed), len(declared)):
        raise InputError(f"{paths[len(needed)]} pairs with nothing: the model has {count(len(needed), role)}")
    return needed if len(paths) == len(needed) else list(declared)


def _missing(data: DataSet, role: str, number: int, names: list[str]) -> InputError:
    present = (*data.inputs, *data.outputs)
    path = data.archive.path if data.archive else f"{present[0].path.rpartition('/')[0]}/{role}_{number}.pb"
    return InputError(f"{path} is missing{'' if not data.archive else ' a tensor'}: no {role} for {some(names)}")


def _from_archive(path: str, key: str) -> list[Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return [np.asarray(item) for item in archive[key]]
    except archives.DAMAGE as error:
        note = lfs_hint(path) or (" (pickled arrays are never loaded)" if "pickle" in str(error) else "")
        raise InputError(f"cannot read `{key}` in {path}{note}: {error}") from None
