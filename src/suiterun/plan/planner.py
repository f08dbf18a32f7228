"""Walks the suite's entries, members and targets, and makes the plan."""

import functools
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from suiterun import globs, limits
from suiterun.cache import Cache
from suiterun.contents import Contents, FileChanged
from suiterun.errors import COMMAND_LINE, InputError, Place, Problem, SuiteError, count, unknown
from suiterun.files import digest_of
from suiterun.models.facts import Model
from suiterun.models.sources import Member
from suiterun.plan.identities import identity_of
from suiterun.plan.jobs import Batch, Direct, Plan, job_ids
from suiterun.plan.selection import Selection, in_shard
from suiterun.plan.settings import EVERY_MODEL, Layer, Reported, Settings
from suiterun.plan.subjects import Context, Material, build_batch, data_folder, gather, reference_name
from suiterun.results import Cause, ModelInfo
from suiterun.suite.document import Mapping, placed, plain, text
from suiterun.suite.loader import Suite
from suiterun.suite.targets import Target

STRUCTURE_TARGET = "graph"
_FLAGS = "::flags"  # Their scope: a misspelt --dim is an error even where filters leave models unread.
_TREE_KEYS = ("exclude", "each", "min_models")
_NOT_INSIDE = {"each": (*_TREE_KEYS, "path"), "overrides": (*_TREE_KEYS, "targets", "overrides", "structure")}


class _Draft(NamedTuple):
    name: str
    source: str
    material: Material
    target: Target


def make_plan(suite: Suite, selection: Selection, cache: Cache) -> Plan:
    """Raises SuiteError with every mistake in the suite."""
    with cache.notebook(ascii([os.getcwd(), suite.name])):
        return _Planner(suite, selection, cache).plan()


class _Planner:
    def __init__(self, suite: Suite, selection: Selection, cache: Cache) -> None:
        self.suite, self.selection = suite, selection
        self.context = Context(suite, cache, selection.recording)
        self.mistakes = self.context.mistakes
        self.drafts: list[_Draft | Direct] = []
        self.effort = 0
        self.names: set[str] = set()
        self.unreadable: list[Problem] = []
        self.data_folders: dict[str, str] = {}
        self.models: dict[str, ModelInfo] = {}
        self.layer_digests: dict[int, str] = {}
        self.flags = [Layer(placed(selection.keys, COMMAND_LINE), _FLAGS)] if selection.keys else []
        self.defaults = [Layer(keys, EVERY_MODEL) for keys in suite.defaults]
        self.added: list[str] = []

    def plan(self) -> Plan:
        entries = {
            name: Settings([*self.defaults, *(Layer(keys, name) for keys in layers)], layers[-1].place)
            for name, layers in self.suite.models.items()
        }
        self._check_selection(list(entries.values()))
        for name, settings in entries.items():
            self._entry(name, settings)
        whole = list(self._units())
        units = self.selection.apply(whole)
        ids = list(job_ids(units))
        if not self.mistakes.problems and len(set(ids)) < len(ids):
            [(repeated, _)] = Counter(ids).most_common(1)
            self.mistakes.add(next(iter(entries.values())).place, f"two jobs have the id {repeated}; rename one")
        present = {unit.target.name if isinstance(unit, Batch) else unit.target for unit in units}
        for name in self.selection.required:
            if name in self.suite.targets and name not in present and not self.mistakes.problems:
                self.mistakes.add(COMMAND_LINE, f"--require {name}: no job of this run is on that target")
        if problems := self.mistakes.all():
            raise SuiteError(problems)
        known = [entry[:-1] for entry in self.suite.known.entries]
        units = in_shard(units, self.selection.shard) if self.selection.shard else units
        self._identify(whole, units)
        return Plan(
            suite=self.suite.name,
            units=units,
            models=self.models,
            known=self.suite.known,
            digest=digest_of(self.suite.name, ids, {name: info.settings for name, info in self.models.items()}, known),
            shard=self.selection.shard,
            required=frozenset(self.selection.required),
            warnings=[*self.context.remarks, *self._idle_devices(present), *self._idle_known_failures(ids)],
            unreadable=self.unreadable,
            data_folders=self.data_folders,
        )

    def _identify(self, whole: list[Batch | Direct], chosen: list[Batch | Direct]) -> None:
        """Only what this run tests, since it means reading all of its data."""
        tested = {id(unit.subject) for unit in chosen if isinstance(unit, Batch)}
        for batch in whole:
            if isinstance(batch, Batch) and id(batch.subject) in tested:
                identities = self.models[batch.subject.name].identities
                identities[batch.target.name] = identity_of(batch, self.context.cache.contents)

    def _idle_devices(self, present: set[str]) -> Iterator[str]:
        for name, target in self.suite.targets.items():
            if name in present and target.vendor == "none" and (target.devices or target.jobs_per_device > 1):
                yield f"{name} has no `vendor` and takes CPU slots, so `devices` and `jobs_per_device` have no effect"

    def _check_selection(self, entries: list[Settings]) -> None:
        """Also checks every target and tag that the suite names, whether or not this run selects it."""
        used: set[str] = set()
        tags: set[str] = set()
        for settings in entries:
            used.update(self._target_names(settings))
        for keys, within in _all_layers(self.suite):
            tags.update(map(text, keys.get("tags", ())))
            used.update(map(text, keys.get("targets", ())) if within == "each" else ())
            for name, place in _targets_named(keys):
                self.context.target(name, place)
            if "reference" in keys:
                self.context.target(reference_name(keys), keys.places["reference"], also=("none",))
            for key in _NOT_INSIDE.get(within, ()):
                if key in keys:
                    self.mistakes.add(keys.places[key], f"`{key}` has no meaning inside `{within}`")
        for name in (*self.selection.targets, *self.selection.required):
            self.context.target(name, COMMAND_LINE, also=(STRUCTURE_TARGET,))
        for tag in set(self.selection.tags) - tags:
            self.mistakes.add(COMMAND_LINE, unknown("tag", tag, tags))
        self.added = [name for name in dict.fromkeys(self.selection.targets) if name not in used]

    def _target_names(self, settings: Settings) -> list[str]:
        if "targets" in settings:
            names = list(dict.fromkeys(map(text, settings["targets"])))
        else:
            names = [name for name in self.suite.declared if name != reference_name(settings)] or ["cpu"]
        return [name for name in (names + self.added if names else []) if name in self.suite.targets]

    def _entry(self, name: str, settings: Settings) -> None:
        tagged_inside = "each" in settings or "overrides" in settings
        if "path" not in settings.places:
            self.mistakes.add(settings.place, f"model '{name}' needs a `path`")
        chosen = self.selection.may_match(name) and (tagged_inside or self.selection.has_tag(settings.tags))
        if "path" not in settings or not chosen:
            self.mistakes.excuse(name)
            return
        try:
            members = self._members(name, settings)
        except Reported:
            self.mistakes.excuse(name)
            return
        except InputError as error:
            self._unreadable(name, name, settings, self._target_names(settings), error)
            return
        plain_settings = Settings([*settings.layers, *self.flags], settings.place)
        by_member = globs.Index(
            (pattern, Layer(keys, layer.scope))
            for layer, each in settings.each("each")
            for pattern, keys in each.items()
        )
        for member in members:
            extra = by_member.matching(member.relative)
            own = Settings([*settings.layers, *extra, *self.flags], settings.place) if extra else plain_settings
            self._member(name, member, own)

    def _members(self, name: str, settings: Settings) -> list[Member]:
        members, remarks = self.context.find(settings, "path")
        if settings.keys() & _TREE_KEYS:
            relatives = {member.relative for member in members}
            self.mistakes.expect_keys(settings, "each", "member", relatives)
            for layer, patterns in settings.each("exclude"):
                for pattern, place in zip(patterns, patterns.places, strict=True):
                    self.mistakes.expect(layer.scope, "member", text(pattern), place, _with_folders(relatives))
            excluded = globs.any_of(map(text, settings.get("exclude", ())))
            members = [member for member in members if not any(map(excluded, _with_folders({member.relative})))]
            remarks = [(folder, words) for folder, words in remarks if not any(map(excluded, _with_folders({folder})))]
        self.context.remark(*(words for _, words in remarks))
        if len(members) < (least := settings.get("min_models", 1)):
            error = InputError(f"{settings['path']} holds {count(len(members), 'model')}, but needs {least}")
            if not members or not members[0].relative:
                raise error
            self._unreadable(name, name, settings, self._target_names(settings), error)
        return members

    def _member(self, entry: str, member: Member, settings: Settings) -> None:
        name = f"{entry}/{member.relative}".encode(errors="backslashreplace").decode() if member.relative else entry
        if name in self.names:
            self.mistakes.add(settings.place, f"two models are named '{name}'")
        self.names.add(name)
        targets = self._target_names(settings)
        source = f"{settings['path']} ({name.removeprefix(entry + '/')})" if member.relative else settings["path"]
        if "structure" in settings:
            self._structure(entry, name, source, member, settings)
        elif not targets and "targets" in settings and not settings["targets"]:
            self.mistakes.add(settings.places["targets"], f"{name} has no targets and no `structure`: nothing tests it")
        shared: Material | None = None
        for target in targets:
            try:
                own = settings.on_target(target)
                if own is settings:
                    material = shared = shared or gather(member, own, self.context)
                else:  # The command line wins over overrides too.
                    material = gather(member, Settings([*own.layers, *self.flags], own.place), self.context)
                if "data" in settings:
                    self.data_folders[name] = data_folder(member, settings, self.context)
            except InputError as error:
                self._unreadable(entry, name, settings, [target], error)
            except Reported:
                self.mistakes.excuse(entry)
            else:
                self.drafts.append(_Draft(name, source, material, self.suite.targets[target]))
                self._count(material.cases.effort * (2 if "benchmark" in own else 1), own)

    def _count(self, jobs: int, settings: Settings) -> None:
        self.effort += jobs
        if self.effort > limits.JOBS:
            place = settings.places.get("sweep") or settings.places.get("dims", settings.place)
            shown = f"{self.effort:,}" if self.effort < 10**18 else "far more"
            self.mistakes.add(place, f"this brings the plan to {shown} jobs, over the limit of {limits.JOBS:,} jobs")
            self.mistakes.excuse(EVERY_MODEL)
            raise SuiteError(self.mistakes.all())

    def _unreadable(self, entry: str, name: str, settings: Settings, targets: list[str], error: InputError) -> None:
        self.mistakes.excuse(entry)
        self.mistakes.excuse(_FLAGS)
        message = str(error).encode(errors="backslashreplace").decode()
        self.unreadable.append(Problem(settings.places["path"], f"{name}: {message}"))
        for target, case in [(target, "default") for target in targets] or [(STRUCTURE_TARGET, "structure")]:
            self.drafts.append(Direct(name, target, case, settings.tags, lambda: ("input", message)))

    def _structure(self, entry: str, name: str, source: str, member: Member, settings: Settings) -> None:
        wanted = settings["structure"]
        try:
            if member.problem:
                raise InputError(member.problem)
            model = self.context.open_model(member.path)
            other = self.context.one_model(wanted, "same_as") if "same_as" in wanted else None
        except InputError as error:
            self._unreadable(entry, name, settings, [], error)
        except Reported:
            self.mistakes.excuse(entry)
        else:
            self._describe(name, source, model, settings, other and other.digest)
            judge = functools.partial(_judge_structure, model, plain(wanted), other, self.context.cache.contents)
            self.drafts.append(Direct(name, STRUCTURE_TARGET, "structure", settings.tags, judge))

    def _units(self) -> Iterator[Batch | Direct]:
        for draft in self.drafts:
            if isinstance(draft, Direct):
                yield draft
                continue
            try:
                batch = build_batch(draft.name, draft.material, draft.target, self.context)
            except Reported:
                continue
            subject, reference = batch.subject, batch.subject.reference
            files = [self.context.cache.contents.digest(path) for path in subject.recipe.paths()]
            used = [self._target_digest(setup.target.name) for setup in (subject.setup, reference) if setup]
            judged_by = reference and reference.model.digest, draft.material.stored_tolerance.given
            self._describe(
                draft.name, draft.source, draft.material.model, draft.material.settings, used, judged_by, files
            )
            yield batch

    def _target_digest(self, name: str) -> str:
        """Paths are left out: agents have different workspaces, and the runtime's build is checked apart."""
        target = self.suite.targets[name]
        if id(target) not in self.layer_digests:
            keys = {key: value for key, value in target.written.items() if key not in ("python", "libraries")}
            self.layer_digests[id(target)] = digest_of(name, keys, plain(self.suite.target_tolerances.get(name)))
        return self.layer_digests[id(target)]

    def _describe(self, name: str, source: str, model: Model, settings: Settings, *more: Any) -> None:
        for layer in settings.layers:
            if id(layer.keys) not in self.layer_digests:
                self.layer_digests[id(layer.keys)] = digest_of(plain(layer.keys))
        earlier = self.models.get(name)
        layers = [self.layer_digests[id(layer.keys)] for layer in settings.layers]
        self.models[name] = ModelInfo(
            source=source,
            digest=earlier.digest if earlier else model.digest,
            settings=digest_of(earlier and earlier.settings, model.digest, layers, more),
            graph=model.facts.graph,
            version=model.facts.version,
            producer=model.facts.producer,
        )

    def _idle_known_failures(self, ids: list[str]) -> list[str]:
        known = self.suite.known
        if not known.entries or self.selection.narrows or self.unreadable:
            return []
        used = {entry for job in ids for entry in known.matching(job)}
        idle = [entry for entry in known.entries if entry not in used]
        more = f" (nor do {len(idle) - 1} more)" if len(idle) > 1 else ""
        return [f"{idle[0].place}: the known failure '{idle[0].match}' matches no job{more}"] if idle else []


def _with_folders(relatives: set[str]) -> set[str]:
    """Members' names and the folders above them, so that excluding a folder excludes what is in it."""
    return relatives | {name[:end] for name in relatives for end, mark in enumerate(name) if mark == "/"}


def _all_layers(suite: Suite) -> Iterator[tuple[Mapping, str]]:
    """Every mapping of model keys, and the key that it is nested in."""
    pending = [(keys, "") for layers in (suite.defaults, *suite.models.values()) for keys in layers]
    for keys, within in pending:
        pending += [(inner, key) for key in ("each", "overrides") for inner in keys.get(key, {}).values()]
        yield keys, within


def _targets_named(keys: Mapping) -> Iterator[tuple[str, Place]]:
    if "targets" in keys:
        yield from zip(map(text, keys["targets"]), keys["targets"].places, strict=True)
    if "overrides" in keys:
        yield from keys["overrides"].places.items()


def _judge_structure(
    model: Model, wanted: dict[str, Any], other: Model | None, contents: Contents
) -> tuple[Cause | None, str]:
    from google.protobuf.message import DecodeError

    from suiterun.models import structure

    found = list(structure.differences(model.facts, wanted))
    try:
        if other and (difference := structure.first_difference(model, other)):
            found.append(f"against {wanted['same_as']}: {difference}")
        contents.confirm([*model.file.paths(), *other.file.paths()] if other else [])
    except FileChanged as change:
        return "input", str(change)
    except (DecodeError, OSError, ValueError, TypeError, LookupError) as error:
        return "input", f"a tensor of this model or of {wanted['same_as']} cannot be read: {error}"
    return ("structure", "\n".join(found)) if found else (None, "")
