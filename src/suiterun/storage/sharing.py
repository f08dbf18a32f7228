"""Lets several users share one cache, whatever their umasks are."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_GROUP, _EVERYONE = 0o070, 0o077


class Sharing:
    """Opens what a run writes to those who may write to the cache's own folder, and to nobody else."""

    def __init__(self, root: Path) -> None:
        status = root.stat()
        self._group = status.st_gid
        self._access = _EVERYONE if status.st_mode & stat.S_IWOTH else _GROUP if status.st_mode & stat.S_IWGRP else 0

    def open_up(self, path: str | Path) -> None:
        if not self._access:
            return
        with suppress(OSError):  # Another user's file is opened up by that user's runs.
            mode = os.lstat(path).st_mode
            wanted = mode | self._access & (0o777 if stat.S_ISDIR(mode) else 0o666)
            if not stat.S_ISLNK(mode):
                os.chmod(path, wanted)
                os.chown(path, -1, self._group)

    def open_up_tree(self, folder: Path) -> None:
        for path in (folder, *folder.rglob("*")) if self._access else ():
            self.open_up(path)
