"""Computes reference outputs once, into the cache, for every target to be judged against."""

from collections.abc import Callable

from msgspec import Struct

from suiterun.backends import wire
from suiterun.cache_entries import read_file
from suiterun.contents import FileChanged
from suiterun.errors import InputError
from suiterun.files import File, digest_of, digest_of_bytes
from suiterun.plan.jobs import Case, Recipe, Setup
from suiterun.schedule.runner import Runner
from suiterun.schedule.station import Aborted, Station
from suiterun.schedule.worker import Fault
from suiterun.values.compare import compare
from suiterun.values.dtypes import from_bits
from suiterun.values.tolerance import Tolerance


class ReferenceWork(Struct, frozen=True):
    label: str
    setup: Setup
    recipe: Recipe
    cases: tuple[Case, ...]
    runtime: str  # A digest of the runtime's identity, and of suiterun's build.
    retries: int = 0


class Expected(Struct, frozen=True):
    """A case's reference outputs, one file a draw, or why there are none."""

    case: str
    draws: tuple[File, ...] = ()
    problem: str = ""
    log: str = ""


class ReferenceFailed(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def read_expected(expected: Expected, draw: int) -> wire.Values:
    content = read_file(expected.draws[draw].path)
    if content is None:
        raise ReferenceFailed("the reference's outputs were removed from the cache, or damaged, during this run")
    return wire.decode(content, from_bits)[1]


def compute_references(work: ReferenceWork, station: Station, emit: Callable[[Expected], None]) -> None:
    runner = Runner(station, work.setup, work.recipe, work.label)
    setup, name = work.setup, work.setup.target.name
    loading = setup.target.settings(), setup.shapes, setup.ranges, setup.fed_initializers
    common = digest_of("reference", setup.model.digest, loading, work.runtime)
    for case in work.cases:
        if station.aborted.is_set():
            raise Aborted
        for retries_left in reversed(range(work.retries + 1)):
            try:
                draws = tuple(_draw(runner, case, draw, common) for draw in range(work.recipe.repeats))
                expected = Expected(case.name, draws)
            except FileChanged as change:
                expected = Expected(case.name, problem=str(change))
            except InputError:
                expected = Expected(case.name, problem="its inputs could not be made")
            except ReferenceFailed as failure:
                expected = Expected(case.name, problem=f"the reference ({name}) {failure}")
            except Fault as fault:
                problem = f"the reference ({name}) failed with `{fault.cause}`, so nothing was tested: {fault.message}"
                expected = Expected(case.name, problem=problem, log=fault.log)
                if retries_left and fault.cause in ("crash", "timeout", "memory") and runner.may_retry(fault):
                    continue
            break
        emit(expected)


def _draw(runner: Runner, case: Case, draw: int, common: str) -> File:
    cache, feeds = runner.station.cache, runner.feeds(case, draw)
    # Keyed by the inputs' own bytes, so that no change of rule, file or generator can go unnoticed.
    key = digest_of_bytes([common.encode(), *wire.encode({}, feeds)])
    if cache.get(key) is None:
        outputs = runner.infer(case, draw, feeds)
        if runner.setup.model.facts.random:
            _require_repeat(outputs, runner.infer(case, draw, feeds))
        cache.put(key, wire.encode({}, outputs))
    return File(cache.path(key))


def _require_repeat(first: wire.Values, second: wire.Values) -> None:
    if differing := compare(second, first, dict.fromkeys(first, Tolerance()), {}).wrong:
        raise ReferenceFailed(
            f"gives another {', '.join(differing)} each time, because the model has random operators. Under `inputs`, "
            "set whatever scales its noise to 0; or use `reference: none` with `checks`"
        )
