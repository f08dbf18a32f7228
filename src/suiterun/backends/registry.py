"""Finds a backend's spec, and in a worker its class: among the built-in runtimes, or else among the plugins."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from typing import cast

from suiterun.backends.api import Backend, NotInstalled
from suiterun.backends.spec import BuiltInSpec, Spec, TargetSettings
from suiterun.installed import entry_points

DEFAULT_TARGET = "cpu"
DEFAULT_REFERENCE = "cpu-unoptimized"
#: The backend of those two, whose module of the same name the first workers import while the suite is read.
USUAL_BACKEND = "onnxruntime"
#: A backend, and its one target, that shares no kernel with any runtime.
EVALUATOR = "onnx-reference"
_USUAL_FOLDER = "ort"


def _built_in_specs() -> Iterator[tuple[str, BuiltInSpec]]:
    """One for each folder here that has a `spec.py`, under the folder's name. The usual backend comes first."""
    here = os.path.dirname(__file__)
    folders = [name for name in os.listdir(here) if os.path.isfile(os.path.join(here, name, "spec.py"))]
    for folder in sorted(folders, key=lambda name: (name != _USUAL_FOLDER, name)):
        module = importlib.import_module(f"{__package__}.{folder}.spec")
        [spec] = [kind for kind in BuiltInSpec.__subclasses__() if kind.__module__ == module.__name__]
        yield USUAL_BACKEND if folder == _USUAL_FOLDER else folder.replace("_", "-"), spec()


BUILT_IN = dict(_built_in_specs())


class _UnknownRuntime(Spec):
    """The spec of a plugin that brings none. Such a plugin may wrap any of the built-in runtimes."""

    variables = tuple(start for spec in BUILT_IN.values() for start in spec.variables)
    unsupported_words = tuple({word: None for spec in BUILT_IN.values() for word in spec.unsupported_words})


class _BrokenSpec(Spec):
    """Stands for a plugin's spec that does not load, so that only the suites with that backend fail."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def mistakes(self, target: TargetSettings) -> Iterable[tuple[str, str]]:
        return [("backend", f"the spec of the backend {target.backend} does not load: {self._error!r}")]


_UNKNOWN = _UnknownRuntime()


def spec_for(backend: str) -> Spec:
    return BUILT_IN.get(backend) or all_specs().get(backend, _UNKNOWN)


@functools.cache
def all_specs() -> dict[str, Spec]:
    specs: dict[str, Spec] = dict(BUILT_IN)
    for name, entry in entry_points("suiterun.specs").items():
        try:
            specs.setdefault(name, entry.load()())
        except Exception as error:
            specs.setdefault(name, _BrokenSpec(error))
    return specs


def backend_names() -> list[str]:
    return [*BUILT_IN, *entry_points("suiterun.backends")]


def plugin_file(backend: str) -> str:
    """Returns the file of a backend that is named as `file.py:Class`, and an empty string for any other."""
    file, _, name = backend.rpartition(":")
    return file if file.endswith(".py") and name.isidentifier() else ""


def _class_in(file: str, name: str) -> type[Backend]:
    spec = importlib.util.spec_from_file_location("suiterun_plugin", file)
    assert spec and spec.loader
    sys.path.append(os.path.dirname(file))  # Last, so that a file named after its runtime does not hide that.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise RuntimeError(f"{file} has no subclass of suiterun.backends.Backend that is called {name}")
    return found


def backend_class(name: str) -> type[Backend]:
    if file := plugin_file(name):
        return _class_in(file, name.rpartition(":")[2])
    if name in BUILT_IN:
        module, attribute = BUILT_IN[name].backend_class.split(":")
        return cast("type[Backend]", getattr(importlib.import_module(module), attribute))
    if entry := entry_points("suiterun.backends").get(name):
        return cast("type[Backend]", entry.load())
    raise NotInstalled(f"no package in {sys.executable} provides the backend '{name}'")
