"""What the history keeps of each run beside its verdicts. Of an earlier one, only what is asked for is decoded."""

import functools
import shlex
import sqlite3
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import msgspec

from suiterun.results.identity import Circumstances
from suiterun.results.records import ModelInfo, Result, Run, TargetInfo

_DAMAGE = (TypeError, ValueError, RecursionError)
# The plus keeps SQLite off the index, by which it would read every night's facts and then sort.
_LATEST_FIRST = "SELECT number, CAST(facts AS BLOB) FROM runs WHERE +suite = ? AND number < ? ORDER BY number DESC"
_Model = TypeVar("_Model")


class _NightFacts(msgspec.Struct, Generic[_Model]):
    """What the history keeps of a night. Records of suiterun 0.1.0 have only the first two fields."""

    targets: dict[str, TargetInfo]
    models: dict[str, _Model]
    build: str = ""
    scope: str = ""
    verdicts: int | None = None  # Their number.


class _Scoped(msgspec.Struct):
    scope: str = ""


class Night(NamedTuple):
    started: str
    facts: _NightFacts[msgspec.Raw]


def scope_of(run: Run) -> str:
    """Returns the run's filters and shard as text. Only runs with the same scope have the same jobs."""
    return shlex.join(sorted(run.filters)) + (f" {run.shard.index}/{run.shard.count}" if run.shard else "")


def is_verdict(job: Result) -> bool:
    return job.status != "skipped" and job.cause != "cancelled"


def facts_of(run: Run) -> str:
    facts = _NightFacts(run.targets, run.models, run.build, scope_of(run), sum(map(is_verdict, run.jobs)))
    return msgspec.json.encode(facts).decode()


class Nights:
    """The earlier runs, by their numbers. `night` and `circumstances` give None for a lost or damaged row."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.met_damage = False
        self._database = database
        self.night, self.circumstances = functools.cache(self._night), functools.cache(self._circumstances)

    def last_with_scope_of(self, run: Run, before: int) -> int | None:
        scope = scope_of(run)
        for number, facts in self._database.execute(_LATEST_FIRST, (run.suite, before)):
            with suppress(*_DAMAGE):
                if msgspec.json.decode(facts, type=_Scoped).scope == scope:
                    return int(number)
        return None

    def _night(self, number: int) -> Night | None:
        query = "SELECT started, CAST(facts AS BLOB) FROM runs WHERE number = ?"
        try:
            started, facts = self._database.execute(query, [number]).fetchone()
            return Night(msgspec.convert(started, str), msgspec.json.decode(facts, type=_NightFacts[msgspec.Raw]))
        except _DAMAGE:
            self.met_damage = True
            return None

    def _circumstances(self, number: int, model: str) -> Circumstances | None:
        """Returns a night's circumstances, with only that model decoded."""
        if not (night := self.night(number)):
            return None
        facts = night.facts
        try:
            models = {model: msgspec.json.decode(facts.models[model], type=ModelInfo)} if model in facts.models else {}
        except _DAMAGE:
            self.met_damage = True
            return None
        return Circumstances(facts.targets, models, facts.build)
