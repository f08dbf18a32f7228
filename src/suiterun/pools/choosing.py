"""Opens the pool that a run asks for."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from suiterun.errors import Stop, UsageError
from suiterun.pools.local import LocalPool
from suiterun.pools.tasks import Pool
from suiterun.storage.cache import Cache
from suiterun.workers.cpu import cores

_MOST_WORKERS = 16


class PoolChoice(NamedTuple):
    workers: int | None = None
    ray: str | None = None
    #: For debugging, it gets each new worker's process id. There is then one CPU worker, and no deadline.
    on_start: Callable[[int], None] | None = None

    def open(self, cache: Cache, stop: Stop) -> Pool:
        if not self.ray:
            workers = 1 if self.on_start else self.workers or min(cores(), _MOST_WORKERS)
            return LocalPool(cache, stop, workers, self.on_start)
        if self.on_start:
            raise UsageError("--debug needs the workers on this machine; leave out --ray")
        if find_spec("ray") is None:
            raise UsageError('--ray needs the `ray` extra: run `pip install ".[ray]"` in suiterun\'s folder')
        if self.ray == "local":
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        from suiterun.pools.cluster.pool import RayPool

        return RayPool(self.ray, cache, stop, self.workers)
