"""What each job was held to, and which passes prove less than a green mark suggests."""

import functools

from suiterun.errors import some
from suiterun.history.thresholds import USUAL_TOLERANCE, is_looser, tolerance_in_words
from suiterun.results.records import Allowed, Result, Run

_ROUNDING = tolerance_in_words(Allowed(measured=1))
_NO_LIMIT = tolerance_in_words(Allowed())


def under(limit: str) -> str:
    """Completes "it passed", for a loose limit."""
    return "with no limit on its error" if limit == _NO_LIMIT else f"under the suite's own, looser limit: {limit}"


class Strength:
    def __init__(self, run: Run) -> None:
        self._models = run.models
        self._loose = functools.cache(self._loose_limits)

    def _tolerances(self, model: str, target: str) -> dict[str, Allowed]:
        """Returns those that are not the default for fp32, by output."""
        info = self._models.get(model)
        return info.standards[target].tolerances if info and target in info.standards else {}

    def _loose_limits(self, model: str, target: str) -> str:
        given = [own for own in self._tolerances(model, target).values() if not own.is_default]
        loose = dict.fromkeys(tolerance_in_words(own) for own in given if is_looser(own, USUAL_TOLERANCE))
        return some([words for words in loose if words != _NO_LIMIT] or loose, 2, "; ")

    def loose_limit(self, job: Result) -> str:
        """Returns the suite's limits on a job's answers, where they may pass what the default would not."""
        return self._loose(job.model, job.target) if job.reference not in (None, "none") else ""

    def limits(self, job: Result) -> dict[str, list[str]]:
        """Returns each limit on a job's answers in words, with its outputs. None are named for the default."""
        outputs: dict[str, list[str]] = {}
        for name, allowed in self._tolerances(job.model, job.target).items():
            if not allowed.is_default:
                outputs.setdefault(tolerance_in_words(allowed), []).append(name)
        is_fixed = job.reference == "stored data" and job.rounding is None
        return outputs or {"the fixed default tolerance" if is_fixed else _ROUNDING: []}

    def weakness(self, job: Result) -> str:
        """Says in a few words why a pass proves less. It is empty for a full pass, and for any other result."""
        if job.status != "passed":
            return ""
        if job.reference == "none":
            return "not compared"
        if self.loose_limit(job):
            return "under a loose limit"
        return "judged in pieces" if job.pieces else "weak comparison" if "weak" in job.warning_kinds else ""
