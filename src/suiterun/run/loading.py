"""A request as a cache, suites and plans."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from suiterun.backends.registry import DEFAULT_TARGET
from suiterun.errors import Problem, SuiteError, UsageError
from suiterun.globs import is_glob
from suiterun.init.starter import with_sizes_that_run
from suiterun.plan.jobs import Plan, Selection
from suiterun.plan.planner import make_plan
from suiterun.report.folder import as_path
from suiterun.results.records import Shard
from suiterun.results.warnings import FAILABLE, of_kind
from suiterun.run.request import Request
from suiterun.spec.space import SHARED
from suiterun.storage.cache import DEFAULT_SIZE, Cache
from suiterun.suite.keys import FLAGS, ModelKeys, keys_from
from suiterun.suite.loader import Suite, load_suite, suite_of_models
from suiterun.suite.scalars import SizeRange
from suiterun.suite.targets import usual_name


class Loaded(NamedTuple):
    source: str
    suite: Suite


def open_cache(request: Request) -> Cache:
    root = None if request.no_cache else as_path(request.cache_dir) or user_cache_path("suiterun")
    try:
        return Cache(root, DEFAULT_SIZE if request.cache_size is None else request.cache_size)
    except OSError as error:
        raise UsageError(f"cannot use the cache in {root}: {error.strerror}; see --cache-dir, --no-cache") from None


def load_suites(request: Request, bare_targets: Sequence[str] = (DEFAULT_TARGET,)) -> list[Loaded]:
    """Loads the suites. Models with no suite make one, which runs on `bare_targets` unless --target is given."""
    everything, bare = (*request.sources, *request.models), request.bare_models
    if not everything:
        raise UsageError("name a suite, a model or a test folder; `suiterun --help` says more")
    if bare and len(bare) < len(everything):
        raise UsageError(f"{bare[0]} is not a .yaml file; give either suites or models")
    for source in bare:
        if "://" not in source and not is_glob(source) and not os.path.lexists(source):
            raise UsageError(f"{source} is no file or folder")
    if bare:
        found = [Loaded(bare[0], suite_of_models(bare, [usual_name(name) for name in request.targets or bare_targets]))]
    else:
        found = _read_suites(everything)
    if request.default_span or request.input_spans:
        for _, suite in found:
            suite.targets.update({name: replace(target, shapes="dynamic") for name, target in suite.targets.items()})
    return found


def _read_suites(sources: Sequence[str]) -> list[Loaded]:
    found, problems = [], []
    for source in dict.fromkeys(sources):
        try:
            found.append(Loaded(source, load_suite(source)))
        except SuiteError as error:
            problems += error.problems
    if problems:
        raise SuiteError([*problems, *(problem for _, suite in found for problem in suite.problems)])
    return found


def plan_suites(request: Request, suites: list[Loaded], cache: Cache) -> list[Plan]:
    """Plans all the suites. Raises SuiteError with the mistakes of them all."""
    plans = []
    problems: list[Problem] = []
    for _, suite in suites:
        try:
            plans.append(
                _plan_bare(request, suite, cache)
                if request.bare_models
                else make_plan(suite, selection_for(request, suite), cache)
            )
        except SuiteError as error:
            problems += error.problems
    if problems:
        raise SuiteError(problems)
    return plans


def _plan_bare(request: Request, suite: Suite, cache: Cache) -> Plan:
    selection = selection_for(request, suite)
    whole = replace(selection, patterns=(), shard=None)  # A pattern may name a job that only the new sizes make.
    plan = make_plan(suite, whole, cache)
    suite, remarks = with_sizes_that_run(suite, plan, cache)
    if remarks or selection != whole:
        plan = make_plan(suite, selection, cache)
    plan.warnings.extend(of_kind("note", remarks))
    return plan


def selection_for(request: Request, suite: Suite) -> Selection:
    def known_as(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name if name in suite.targets else usual_name(name) for name in names)

    return Selection(
        patterns=request.patterns,
        tags=request.tags,
        targets=known_as(request.targets),
        required=known_as(request.required),
        shard=Shard(index=request.shard[0], count=request.shard[1]) if request.shard else None,
        keys=_keys_from_flags(request),
        publishes_samples=request.publish_samples,
        recording=request.command == "record",
    )


def _keys_from_flags(request: Request) -> ModelKeys | None:
    """Returns the model keys that the flags stand for, if there are any."""

    def as_written(span: SizeRange) -> dict[str, Any]:
        return {"min": span.low, "max": span.high} | ({"opt": list(span.optimal)} if span.optimal else {})

    listed: dict[str, list[int]] = {}
    for name, size in (pair for pairs in request.dims for pair in pairs):
        listed.setdefault(name, []).append(size)
    shared = {SHARED: as_written(request.default_span)} if request.default_span else {}
    groups = {
        "dims": {**shared, **listed},
        "inputs": {name: {"shape": list(map(as_written, axes))} for name, axes in (request.input_spans or {}).items()},
        "benchmark": {key: value for key, value in (("runs", request.runs), ("threads", request.threads)) if value},
    }
    given: dict[str, Any] = {key: group for key, group in groups.items() if group}
    if request.values is not None:
        given["values"] = list(request.values)
    if request.seed is not None:
        given["seed"] = request.seed
    if request.strict:
        given["fail_on"] = list(FAILABLE)
    return keys_from(given, FLAGS) if given else None
