"""Puts one model on one target together: its files, reference, cases, tolerances and limits."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

from suiterun.cache import Cache
from suiterun.errors import InputError, Place, some, unknown
from suiterun.models import downloads, sources
from suiterun.models.datasets import DataSet, list_data_folder, looks_like_data, unread_keys
from suiterun.models.facts import Model, open_model
from suiterun.models.recordings import Note, read_note
from suiterun.models.tolerance_files import StoredTolerance, read_tolerances, tolerance_files
from suiterun.plan.cases import Cases
from suiterun.plan.jobs import Batch, Benchmark, Limits, Setup, Subject
from suiterun.plan.judging import checks_for, tolerances_for
from suiterun.plan.settings import Mistakes, Reported, Settings
from suiterun.plan.shape_mode import compiles, shape_mode
from suiterun.plan.unused import unused_keys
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
        self.remarks: dict[str, None] = {}  # On what the user supplied and the plan does not use.
        self._open = functools.cache(lambda path: open_model(path, cache))

    def open_model(self, path: str) -> Model:
        # A text model is converted to a new file, so two spellings of its path must meet here to be seen as one.
        return self._open(os.path.realpath(path) if path.endswith(".onnxtxt") else path)

    def target(self, name: str, place: Place, also: tuple[str, ...] = ()) -> Target | None:
        if name not in self.suite.targets and name not in also:
            self.mistakes.add(place, unknown("target", name, [*self.suite.targets, *also]))
        return self.suite.targets.get(name)

    def remark(self, *texts: str) -> None:
        self.remarks.update((text.encode(errors="backslashreplace").decode(), None) for text in texts)

    def find(self, keys: Mapping, key: str) -> sources.Found:
        location = self.mistakes.locate(keys, key)
        download = location.startswith(("https://", "http://"))
        if download and "sha256" not in keys.places:
            self.mistakes.add(keys.places[key], f"{key}: a download needs its `sha256`")
            raise Reported
        checksum = text(keys["sha256"]) if "sha256" in keys else None
        found = sources.find_members(location, checksum, self.cache, scalars.folder_of(keys.places[key]))
        if checksum and not download and not _checksum_is_of_another_path(keys):
            self._check_sum(location, found.members, checksum, keys.places["sha256"])
        return found

    def _check_sum(self, location: str, members: list[sources.Member], checksum: str, place: Place) -> None:
        if os.path.isdir(location) or members[0].relative:
            self.remark(f"{place}: `sha256` is not checked, because {location} is not one file")
        elif (
            os.path.isfile(path := members[0].path)
            and (actual := downloads.sha256_of(path, self.cache)) != checksum.lower()
        ):
            self.remark(f"{place}: {location} is not the file that `sha256` names: its own is {actual}")

    def one_model(self, keys: Mapping, key: str) -> Model:
        members = self.find(keys, key).members
        if len(members) > 1:
            raise InputError(f"{keys[key]} holds {len(members)} models, where one is needed")
        return self.open_model(members[0].path)


def _checksum_is_of_another_path(keys: Mapping) -> bool:
    """As when `overrides` puts a local file in the place of a download."""
    if not isinstance(keys, Settings):
        return False
    paths = [layer for layer, _ in keys.each("path")]
    return len(paths) > 1 and "sha256" not in paths[-1].keys and any("sha256" in layer.keys for layer in paths)


class Material(NamedTuple):
    """What all targets with the same settings share."""

    model: Model
    reference_model: Model | None
    rival_model: Model  # What the target under `against` runs.
    cases: Cases
    stored_tolerance: StoredTolerance
    settings: Settings
    recording: Note | None  # What `record` noted in the `data` folder.


def gather(member: sources.Member, settings: Settings, context: Context) -> Material:
    if member.problem:
        raise InputError(member.problem)
    model = _model_for(member, settings, context)
    reference = settings.get("reference")
    other = context.one_model(reference, "path") if isinstance(reference, Mapping) and "path" in reference else None
    rival = model
    if "against" in settings.group("benchmark"):
        general = Settings([layer for layer in settings.layers if not layer.override], settings.place)
        rival = _model_for(member, general.on_target(text(settings["benchmark"]["against"])), context)
    for role, counterpart in (("reference", other), ("baseline", rival)):
        if counterpart and counterpart is not model and set(counterpart.facts.required) != set(model.facts.required):
            raise InputError(
                f"its inputs are {model.facts.required}, but its {role}'s are {counterpart.facts.required}"
            )
    data, stored = _stored_data(member, settings, context)
    cases = Cases((other or model).facts, data, settings, context.mistakes)
    if member.loose:
        used = {os.path.realpath(path) for path in cases.recipe.paths()}
        if loose := [path for path in member.loose if os.path.realpath(path) not in used]:
            context.remark(_not_read(loose))
    note = read_note(data_folder(member, settings, context)) if "data" in settings and data else None
    return Material(model, other, rival, cases, stored, settings, note)


def _not_read(loose: list[str]) -> str:
    return f"not read: {some(loose, 3)}; stored data belongs in a folder such as test_data_set_0"


def _model_for(member: sources.Member, settings: Settings, context: Context) -> Model:
    repointed = any("path" in layer.keys for layer in settings.layers if layer.override)
    return context.one_model(settings, "path") if repointed else context.open_model(member.path)


def _stored_data(member: sources.Member, settings: Settings, context: Context) -> tuple[list[DataSet], StoredTolerance]:
    data: list[DataSet] = [] if "data" in settings else member.data
    under_data: tuple[str, ...] = ()
    if "data" in settings and not context.recording:
        listing = list_data_folder(data_folder(member, settings, context))
        data, under_data = listing.data, tolerance_files(listing.files)
        context.remark(*listing.remarks)
        if loose := sorted(entry.path for entry in listing.files if looks_like_data(entry.name)):
            context.remark(_not_read(loose))
    for archived in data:
        if archived.archive and (keys := unread_keys(archived)):
            context.remark(f"{archived.archive.path}: only `inputs` and `outputs` are read, not {some(keys)}")
    stored = read_tolerances(member.tolerance_files, under_data)
    context.remark(*stored.remarks)
    return data, stored


def data_folder(member: sources.Member, settings: Settings, context: Context) -> str:
    return os.path.normpath(os.path.join(context.mistakes.locate(settings, "data"), member.relative))


def build_batch(name: str, material: Material, target: Target, context: Context) -> Batch:
    model, other, rival_model, cases, stored, settings, _ = material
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
    tolerances, general, tightened = tolerances_for(facts, settings, stored, target, on_target, mistakes)
    if stored.tightening and not tightened:
        context.remark(
            f"the tolerance in {stored.tightening_file} is not used, because it would loosen the test or change "
            "its kind; copy it to the suite's `tolerance`"
        )
    own = setup(model, target)
    subject = Subject(
        name=name,
        setup=own,
        recipe=cases.recipe,
        space=cases.space,
        reference=setup(other or model, judge) if judge else None,
        variant=other is not None,
        tolerances=tolerances,
        general_tolerance=general,
        checks=checks_for(model.facts, settings, cases, mistakes),
        benchmark=_benchmark(settings, context, lambda rival: setup(rival_model, rival)),
        retries=int(settings.get("retries", 0)),
        retry_on=(*_ALWAYS_RETRIED, *settings.get("retry_on", ())),
        tags=settings.tags,
        warnings=(*cases.warnings, *unused_keys(cases, material.recording, compiles_ranges=bool(own.ranges))),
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
