"""The tolerances that are kept beside stored data: ONNX's data.json, and ONNX Runtime's config.txt."""

import functools
import json
import math
import os
import re
from collections.abc import Iterable
from typing import Any

from suiterun.errors import InputError
from suiterun.storage.files import read_bytes

_NAMES = ("config.txt", "data.json")
_CONFIG_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


def tolerance_files(entries: Iterable[os.DirEntry[str]]) -> tuple[str, ...]:
    return tuple(sorted([entry.path for entry in entries if entry.name.lower() in _NAMES]))


def read_tolerances(paths: Iterable[str]) -> tuple[dict[str, float], list[str]]:
    """Returns the `rtol` and `atol` that these files give, and remarks on unused entries. A later file wins."""
    given, remarks = {}, []
    for path in paths:
        is_json = path.lower().endswith(".json")
        try:
            entries = _entries(read_bytes(path), is_json)
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"cannot read the tolerances in {path}: {error}") from None
        names = {"rtol": "rtol", "atol": "atol"} if is_json else _CONFIG_KEYS
        for written, value in entries:
            if key := names.get(written.lower()):
                given[key] = _number(value, path)
            elif "tol" in written.lower() or (written == "post_processing" and str(value).strip() == "true"):
                remarks.append(f"{path}: `{written}` is not used; suiterun reads {' and '.join(names)}")
    return given, remarks


@functools.lru_cache(maxsize=8)  # In a tree of tests, most of these files are alike.
def _entries(content: bytes, is_json: bool) -> list[tuple[str, Any]]:
    if is_json:
        return list(json.loads(content).items())
    lines = (re.fullmatch(r"([^:=#]*)[:=]?(.*)", line) for line in content.decode("utf-8-sig").splitlines())
    return [(line[1].strip(), line[2]) for line in lines if line]


def _number(value: str | float, path: str) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"cannot read the tolerances in {path}: {error}") from None
    if not 0 <= number < math.inf:
        raise InputError(f"the tolerances in {path} must be finite, and not negative")
    return number
