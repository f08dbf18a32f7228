"""Puts one model on one target together: its files, reference, cases, tolerances and limits."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

from suiterun.cache import Cache
from suiterun.errors import InputError, Place, unknown
from suiterun.models import sources
from suiterun.models.datasets import data_sets_in, stored_tolerance
from suiterun.models.facts import Model, open_model
from suiterun.plan.cases import Cases
from suiterun.plan.jobs import Batch, Benchmark, Limits, Setup, Subject
from suiterun.plan.judging import checks_for, tolerances_for
from suiterun.plan.settings import Mistakes, Reported, Settings
from suiterun.plan.shape_mode import compiles, shape_mode
from suiterun.suite import scalars
from suiterun.suite.document import Mapping, plain, text
from suiterun.suite.loader import Suite
from suiterun.suite.targets import Target

DEFAULT_REFERENCE = "cpu-unoptimized"
_ALWAYS_RETRIED = ("crash", "timeout", "memory")


def reference_name(settings: Mapping) -> str:
    given = settings.get("reference", DEFAULT_REFERENCE)
    return text(given.get("target", DEFAULT_REFERENCE) if isinstance(given, Mapping) else given)


class Context:
    """What planning shares across models."""

    def __init__(self, suite: Suite, cache: Cache, recording: bool) -> None:
        self.suite, self.cache, self.recording = suite, cache, recording
        self.mistakes = Mistakes(suite.problems)
        self._open = functools.cache(lambda path: open_model(path, cache))

    def open_model(self, path: str) -> Model:
        # A text model is converted to a new file, so two spellings of its path must meet here to be seen as one.
        return self._open(os.path.realpath(path) if path.endswith(".onnxtxt") else path)

    def target(self, name: str, place: Place, also: tuple[str, ...] = ()) -> Target | None:
        if name not in self.suite.targets and name not in also:
            self.mistakes.add(place, unknown("target", name, [*self.suite.targets, *also]))
        return self.suite.targets.get(name)

    def members(self, keys: Mapping, key: str) -> list[sources.Member]:
        location = self.mistakes.locate(keys, key)
        if location.startswith(("https://", "http://")) and "sha256" not in keys.places:
            self.mistakes.add(keys.places[key], f"{key}: a download needs its `sha256`")
            raise Reported
        checksum = text(keys["sha256"]) if "sha256" in keys else None
        return sources.find_members(location, checksum, self.cache, scalars.folder_of(keys.places[key]))

    def one_model(self, keys: Mapping, key: str) -> Model:
        members = self.members(keys, key)
        if len(members) > 1:
            raise InputError(f"{keys[key]} holds {len(members)} models, where one is needed")
        return self.open_model(members[0].path)


class Material(NamedTuple):
    """What all targets with the same settings share."""

    model: Model
    reference_model: Model | None
    cases: Cases
    stored_tolerance: dict[str, float]
    settings: Settings


def gather(member: sources.Member, settings: Settings, context: Context) -> Material:
    if member.problem:
        raise InputError(member.problem)
    repointed = any("path" in layer.keys for layer in settings.layers if layer.override)
    model = context.one_model(settings, "path") if repointed else context.open_model(member.path)
    reference = settings.get("reference")
    other = context.one_model(reference, "path") if isinstance(reference, Mapping) and "path" in reference else None
    if other and set(other.facts.required) != set(model.facts.required):
        raise InputError(f"its inputs are {model.facts.required}, but its reference's are {other.facts.required}")
    data, tolerance_files = member.data, member.tolerance_files
    if "data" in settings and not context.recording:
        data = data_sets_in(data_folder(member, settings, context))
    elif "data" in settings:
        data = []
    cases = Cases((other or model).facts, data, settings, context.mistakes)
    return Material(model, other, cases, stored_tolerance(tolerance_files), settings)


def data_folder(member: sources.Member, settings: Settings, context: Context) -> str:
    return os.path.normpath(os.path.join(context.mistakes.locate(settings, "data"), member.relative))


def build_batch(name: str, material: Material, target: Target, context: Context) -> Batch:
    model, other, cases, stored, settings = material
    mistakes, expanded = context.mistakes, cases.expand()
    limits = Limits(
        **{key: scalars.seconds(settings[key]) for key in ("timeout", "load_timeout") if key in settings},
        memory=scalars.size(settings["memory"]) if "memory" in settings else None,
    )

    def setup(model: Model, target: Target) -> Setup:
        shapes, reason = shape_mode(target, model.facts, cases.spans, len(expanded))
        ranges = cases.ranges() if shapes == "dynamic" and compiles(target) else {}
        return Setup(model, target, limits, shapes, reason, ranges, cases.fed_initializers)

    judge = context.suite.targets.get(reference_name(settings)) if reference_name(settings) != "none" else None
    itself = judge is not None and (judge is target or _same(judge, target)) and _same_file(model, other)
    if itself and not context.recording and not all(case.has_outputs for case in expanded):
        mistakes.add(
            settings.places.get("reference", settings.place),
            f"{name} on {target.name} would be compared with itself; choose another `reference`, or `none`",
        )
    on_target = context.suite.target_tolerances.get(target.name)
    facts = (other or model).facts
    tolerances, general = tolerances_for(facts, settings, stored, target, on_target, mistakes)
    subject = Subject(
        name=name,
        setup=setup(model, target),
        recipe=cases.recipe,
        space=cases.space,
        reference=setup(other or model, judge) if judge else None,
        variant=other is not None,
        tolerances=tolerances,
        general_tolerance=general,
        checks=checks_for(model.facts, settings, cases, mistakes),
        benchmark=_benchmark(settings, context, lambda rival: setup(model, rival)),
        retries=int(settings.get("retries", 0)),
        retry_on=(*_ALWAYS_RETRIED, *settings.get("retry_on", ())),
        tags=settings.tags,
        warnings=cases.warnings,
    )
    return Batch(subject, tuple(expanded))


def _same(first: Target, second: Target) -> bool:
    if first.optimization != second.optimization or first.unset or second.unset:
        return False
    return first.settings() == second.settings()


def _same_file(model: Model, other: Model | None) -> bool:
    """Equal copies are fine: last night's release may well be tonight's."""
    if other is None or other is model:
        return True
    return other.digest == model.digest and os.path.realpath(other.file.path) == os.path.realpath(model.file.path)


def _benchmark(settings: Settings, context: Context, setup: Callable[[Target], Setup]) -> Benchmark | None:
    if "benchmark" not in settings:
        return None
    given = settings["benchmark"]
    keys = plain(given)
    if "max_latency" in keys:
        keys["max_latency"] = scalars.seconds(keys["max_latency"])
    if "against" in keys:
        rival = context.target(text(given["against"]), given.places["against"])
        keys["against"] = setup(rival) if rival else None
    return Benchmark(**keys)
