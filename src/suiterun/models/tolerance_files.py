"""The tolerances that are kept beside stored data: ONNX's data.json, and ONNX Runtime's config.txt."""

import functools
import json
import math
import os
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from suiterun.errors import InputError
from suiterun.storage.files import read_bytes

_NAMES = ("config.txt", "data.json")
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


class StoredTolerance(Struct):
    """`given` holds as it stands. What is in an odd place or spelling may only tighten, so it is kept apart."""

    given: dict[str, float] = {}
    tightening: dict[str, float] = {}
    tightening_file: str = ""
    remarks: list[str] = []


def tolerance_files(entries: Iterable[os.DirEntry[str]]) -> tuple[str, ...]:
    return tuple(sorted([entry.path for entry in entries if entry.name.lower() in _NAMES]))


def read_tolerances(beside_model: Iterable[str], under_data: Iterable[str] = ()) -> StoredTolerance:
    stored = StoredTolerance()
    for path in beside_model:
        if os.path.basename(path) in _NAMES:
            _read(path, stored, binding=True)
        else:
            _read_if_possible(path, stored)
    for path in under_data:
        if not any(os.path.realpath(path) == os.path.realpath(other) for other in beside_model):
            _read_if_possible(path, stored)
    return stored


def _read_if_possible(path: str, stored: StoredTolerance) -> None:
    try:
        _read(path, stored, binding=False)
    except InputError as error:
        stored.remarks.append(f"{error}; that file is not used")


def _read(path: str, stored: StoredTolerance, binding: bool) -> None:
    is_json = path.lower().endswith(".json")
    try:
        entries = _entries(read_bytes(path), is_json)
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"cannot read the tolerances in {path}: {error}") from None
    names = {"rtol": "rtol", "atol": "atol"} if is_json else _CONFIG_KEYS
    for written, value in entries:
        key = names.get(written.rstrip("=").strip().lower())
        if key and binding and written in names:
            stored.given[key] = _number(value, path)
        elif key:
            try:
                stored.tightening[key], stored.tightening_file = _number(value, path), path
            except InputError as error:
                stored.remarks.append(f"{error}; that value is not used")
        elif "tol" in written.lower() or (written == "post_processing" and str(value).strip() == "true"):
            stored.remarks.append(f"{path}: `{written}` is not used; suiterun reads {' and '.join(names)}")


@functools.lru_cache(maxsize=8)  # In a tree of tests, most of these files are alike.
def _entries(content: bytes, is_json: bool) -> list[tuple[str, Any]]:
    if is_json:
        return list(json.loads(content).items())
    # A key keeps an `=` that follows it, since ONNX Runtime's own form has a colon.
    lines = (re.fullmatch(r"([^:=#]*=?):?(.*)", line) for line in content.decode("utf-8-sig").splitlines())
    return [(line[1].strip(), line[2]) for line in lines if line]


def _number(value: str | float, path: str) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"cannot read the tolerances in {path}: {error}") from None
    if not 0 <= number < math.inf:
        raise InputError(f"the tolerances in {path} must be finite, and not negative")
    return number
