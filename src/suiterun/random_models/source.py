"""`random://N`, and the operators that its graphs are made of. The models are made into the cache, as plain files.

Importing this does not import onnx.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from suiterun import limits
from suiterun.errors import InputError
from suiterun.graph.facts import Facts
from suiterun.installed import version
from suiterun.random_models import (
    binary,
    control_flow,
    indexing,
    layout,
    normalizing,
    products,
    quantizing,
    reductions,
    resampling,
    unary,
    windows,
)
from suiterun.random_models.values import FREE_SIZES
from suiterun.sources.datasets import natural_key
from suiterun.sources.local import Found, Member
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build

SCHEME = "random://"
#: The description of a model that is tried on empty tensors too.
MAY_BE_EMPTY = "n may be 0"
# Raise this with any change that gives another model for the same seed, number and operators.
VERSION = 2
_FAMILIES = (
    binary,
    control_flow,
    indexing,
    layout,
    normalizing,
    products,
    quantizing,
    reductions,
    resampling,
    unary,
    windows,
)
BY_NAME = {operator.name: operator for family in _FAMILIES for operator in family.OPERATORS}
OPERATORS: tuple[str, ...] = tuple(sorted(BY_NAME))


def free_sizes(facts: Facts) -> tuple[int, ...]:
    """Returns the sizes of a random model's free dimension, where the suite gives none."""
    return FREE_SIZES if facts.description == MAY_BE_EMPTY else FREE_SIZES[1:]


def count_in(location: str) -> int:
    found = re.fullmatch(r"random://([0-9]{1,12})", location)
    if not found or not 1 <= int(found[1]) <= limits.RANDOM_MODELS:
        raise InputError(f"{location} is not random://N, with N from 1 to the limit of {limits.RANDOM_MODELS:,}")
    return int(found[1])


def find(count: int, seed: int, operators: Sequence[str], cache: Cache) -> Found:
    def export(folder: Path) -> None:
        """Makes the models in a process of its own, so that a run with cached models need not import onnx."""
        module = "suiterun.random_models.export"
        command = [sys.executable, "-P", "-m", module, str(folder), str(seed), str(count), *operators]
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode:
            raise InputError(f"cannot make the random models: {done.stderr.decode(errors='replace')[-500:]}")

    folder = cache.folder(digest_of(SCHEME, own_build(), version("onnx"), count, str(seed), operators), export)
    names = sorted(os.listdir(folder), key=natural_key)
    return Found([Member(name.removesuffix(".onnx"), f"{folder}/{name}", [], is_random=True) for name in names], [])
