"""Runs the same tasks on a Ray cluster. Only `--ray` imports this."""

import os
from importlib.util import find_spec

from suiterun.cache import Cache
from suiterun.errors import UsageError
from suiterun.schedule.tasks import Pool
from suiterun.stop import Stop


def connect(address: str, cache: Cache, stop: Stop, workers: int | None) -> Pool:
    if find_spec("ray") is None:
        raise UsageError('--ray needs the `ray` extra: run `pip install ".[ray]"` in suiterun\'s folder')
    if address == "local":
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from suiterun.cluster.pool import RayPool

    return RayPool(address, cache, stop, workers)
