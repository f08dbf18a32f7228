"""The tasks that wait for the cluster. Short ones leave in bundles, since each call to Ray costs the driver dearly."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable

from suiterun.pools.tasks import Task

_BUNDLE_SECONDS, _NOT_WORTH_SHARING, _MOST_IN_BUNDLE = 2.0, 1.0, 64


class Waiting:
    def __init__(self) -> None:
        self.by_target: dict[str, list[tuple[bool, float, int, Task]]] = defaultdict(list)
        self._order = itertools.count()
        self._seconds: dict[tuple[str, object], float] = {}  # What the last tasks of a kind took, each.

    def __bool__(self) -> bool:
        return any(self.by_target.values())

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            heapq.heappush(self.by_target[task.target.name], (not task.urgent, -task.weight, next(self._order), task))

    def note(self, task: Task, seconds: float) -> None:
        self._seconds[_kind(task)] = max(seconds, 1e-6)

    def take(self, target: str, slots: int, may_bundle: bool) -> list[Task]:
        """Takes the next bundle, and leaves enough for every slot.

        Heavier tasks come first, so the last are a safe guide.
        """
        queue = self.by_target[target]
        bundle = [first := heapq.heappop(queue)[-1]]
        each = self._seconds.get(_kind(first), _BUNDLE_SECONDS) if may_bundle and not first.device else _BUNDLE_SECONDS
        # A node hands back what takes too long, but for what is relayed, so a wrong guess at the rest costs little.
        fair_share = max(len(queue) / (2 * slots or 1), 0 if first.is_relayed else _NOT_WORTH_SHARING / each)
        size = min(_BUNDLE_SECONDS / each, fair_share, _MOST_IN_BUNDLE)
        while queue and len(bundle) + 1 <= size and _kind(queue[0][-1]) == _kind(first):
            bundle.append(heapq.heappop(queue)[-1])
        return bundle


def _kind(task: Task) -> tuple[str, object]:
    return task.target.name, task.function
