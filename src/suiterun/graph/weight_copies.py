"""Copies of a model's external weights, for the places where the user's own files cannot serve.

Runtimes want the weights inside the model's folder, and refuse a symbolic link that leads out of it. A hard link is
never made: onnx refuses to load the user's own file for as long as it has a second name.
"""

import itertools
import os
import shutil
import weakref
from collections.abc import Iterable
from pathlib import Path

from suiterun.errors import InputError
from suiterun.graph.facts import Model
from suiterun.storage.cache import Cache
from suiterun.storage.files import copy_file, digest_of


class DerivedModels:
    """A scratch folder for the models that are made from one model. They share one copy of its weights.

    The folder is removed on `close`, or once nothing refers to this object.
    """

    def __init__(self, source: Model, cache: Cache) -> None:
        self.folder = cache.new_folder()
        self.close = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._source, self._cache = source, cache
        self._copied: set[str] = set()
        self._numbers = itertools.count(1)

    def copy_weights(self, names: Iterable[str]) -> None:
        """Copies these files of weights into the folder, each only once."""
        missing = set(map(os.path.normpath, names)) - self._copied
        _copy(self._source, missing, self.folder, self._cache)
        self._copied |= missing

    def save(self, content: bytes) -> str:
        path = self.folder / f"{self.folder.name}-{next(self._numbers)}.onnx"
        path.write_bytes(content)
        return str(path)


def loadable_path(model: Model, cache: Cache, follows_linked_model: bool) -> str:
    """The model's own path if a runtime finds its weights from there, and else that of a copy in the cache.

    A runtime that `follows_linked_model` also looks beside the file that the model is a link to.
    """
    file = model.file
    if not file.companions:
        return file.path
    folders = [os.path.realpath(os.path.dirname(file.path))]
    if follows_linked_model:
        folders.append(os.path.dirname(os.path.realpath(file.path)))
    if all(any(Path(weight).resolve().is_relative_to(own) for own in folders) for weight in file.companion_paths()):
        return file.path
    name = os.path.basename(file.path)
    key = digest_of("model with weights", model.digest, ascii(name))
    return str(cache.folder(key, lambda folder: _copy(model, [name, *file.companions], folder, cache)) / name)


def _copy(model: Model, names: Iterable[str], folder: Path, cache: Cache) -> None:
    """Copies a model's files, and raises InputError unless the copies hold what was planned."""
    for name in names:
        source = os.path.join(os.path.dirname(model.file.path), name)
        try:
            copy_file(source, folder / name)
        except OSError as error:
            raise InputError(f"cannot copy {source} into the cache: {error.strerror}; see --cache-dir") from None
        cache.contents.confirm([source])
