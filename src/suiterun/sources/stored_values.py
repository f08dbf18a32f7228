"""Reads a stored data set, and decides which file is which of the model's inputs and outputs."""

from typing import Any, Literal

import numpy as np

from suiterun.errors import InputError, count, some
from suiterun.graph.facts import Facts
from suiterun.sources.datasets import DataSet
from suiterun.storage import archives
from suiterun.storage.contents import Contents
from suiterun.storage.files import lfs_hint
from suiterun.tensors.files import fits, proto_reader
from suiterun.tensors.raw import Values
from suiterun.tensors.types import ValueType, describe, dtype_named

Role = Literal["input", "output"]


def read_stored(data: DataSet, role: Role, facts: Facts, pins: Contents, notes: list[str] | None = None) -> Values:
    """Reads a set's inputs or outputs, and adds remarks to `notes`. Raises FileChanged unless they are as planned."""
    if data.problem:
        raise InputError(data.problem)
    declared, needed = (facts.inputs, facts.required) if role == "input" else (facts.outputs, list(facts.outputs))
    if data.archive:
        arrays = _from_archive(data.archive.path, f"{role}s")
        pins.confirm([data.archive.path])
        paths = [f"{data.archive.path} ({role} {number})" for number in range(len(arrays))]
        values, by_name = dict(zip(_by_position(paths, role, declared, needed, data), arrays, strict=True)), False
    else:
        paths = [file.path for file in (data.inputs if role == "input" else data.outputs)]
        values, by_name = _from_files(paths, role, declared, needed, data, pins)
    for path, (name, value) in zip(paths, values.items(), strict=True):
        if fits(value, kind := declared[name]):
            continue
        if _is_mistagged(value, kind):
            values[name] = value.view(dtype_named(kind.dtype or ""))
            if notes is not None:
                notes.append(f"{path} holds {describe(value)}, which is read as the model's {kind.dtype}")
        # A named output that does not fit is the comparison's business.
        if (role == "input" or not by_name) and not fits(values[name], kind):
            raise InputError(f"{path} holds {describe(values[name])}, but the {role} {name} is {kind}")
    if role == "input" and facts.initialized:
        return {name: value for name, value in values.items() if name in facts.feedable}
    return values


def _from_files(
    paths: list[str], role: Role, declared: dict[str, ValueType], needed: list[str], data: DataSet, pins: Contents
) -> tuple[Values, bool]:
    """Returns the values in the files' order, and whether their own names paired them with the model's."""
    reader = proto_reader()
    contents = [_content(path, pins) for path in paths]
    stored = reader.named_among(declared, contents)
    labels = [label for label, _ in stored]
    by_name = len(declared.keys() & labels) == len(labels)
    names = labels if by_name else _by_position(paths, role, declared, needed, data)
    values = {}
    for path, content, name, (label, proto) in zip(paths, contents, names, stored, strict=True):
        if label != name:
            if label in declared:
                raise InputError(f"{path} is ambiguous: it is named '{label}', but stands in the place of '{name}'")
            proto = reader.parse(path, content, reader.kind_of(declared[name]))
        values[name] = reader.to_value(path, proto)
    pins.confirm(data.others)
    if missing := [name for name in needed if name not in values]:
        raise _missing(data, role, len(paths), missing)
    return values, by_name


def _is_mistagged(value: Any, declared: ValueType) -> bool:
    """Whether integers hold the bits of bfloat16 or float8. Tools stored them so before NumPy could hold those."""
    if not (isinstance(value, np.ndarray) and declared.dtype and declared.dtype.startswith(("bfloat16", "float8"))):
        return False
    return value.dtype.kind in "iu" and value.itemsize == dtype_named(declared.dtype).itemsize


def _content(path: str, pins: Contents) -> bytes:
    try:
        return pins.read(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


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
