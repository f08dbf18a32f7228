"""What is installed beside suiterun. Most runs and workers never ask, and are spared a slow import."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any


@functools.cache
def version(package: str) -> str:
    return str(_metadata().version(package))


def entry_points(group: str) -> dict[str, Any]:
    """Returns a group's entry points by name. The first on the path wins."""
    return {entry.name: entry for entry in reversed(list(_metadata().entry_points(group=group)))}


def _metadata() -> ModuleType:
    from importlib import metadata

    return metadata
