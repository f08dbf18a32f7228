"""Walks the suite's entries, members and targets, and makes the plan."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from suiterun import limits
from suiterun.backends.registry import DEFAULT_TARGET
from suiterun.errors import COMMAND_LINE, InputError, Problem, SuiteError, count
from suiterun.graph.facts import Model
from suiterun.history.thresholds import standard_of
from suiterun.plan.context import Context
from suiterun.plan.conversions import conversion_batch, gate_of
from suiterun.plan.identities import identity_of
from suiterun.plan.job_specs import build_batch, only_compiled
from suiterun.plan.jobs import Plan, Selection, in_shard, job_ids
from suiterun.plan.model_files import ModelFiles, data_folder, gather_files, layers_by_member, members_of
from suiterun.plan.unused import idle_devices, idle_known_failures
from suiterun.plan.validation import all_layers, check_names
from suiterun.results.records import GRAPH_TARGET, ModelInfo, WarningKind
from suiterun.results.warnings import of_kind
from suiterun.sources.local import Member
from suiterun.spec.job import Batch
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of
from suiterun.structure.checks import InterfaceCheck, StructureCheck, WorkerlessJob
from suiterun.suite.diagnostics import Reported
from suiterun.suite.keys import EVERY_MODEL, FLAGS, ModelSettings
from suiterun.suite.loader import Suite
from suiterun.suite.targets import Target


class _Model(NamedTuple):
    """One model of the plan: an entry of the suite, or a member of one."""

    entry: str
    name: str
    source: str
    settings: ModelSettings


class _Draft(NamedTuple):
    """A model on a target, whose sweep is not yet expanded."""

    model: _Model
    model_files: ModelFiles
    target: Target


def make_plan(suite: Suite, selection: Selection, cache: Cache) -> Plan:
    """Plans a suite. Raises SuiteError with every mistake in it."""
    with cache.notebook(ascii([os.getcwd(), suite.name])):
        return _Planner(suite, selection, cache).plan()


class _Planner:
    def __init__(self, suite: Suite, selection: Selection, cache: Cache) -> None:
        self.suite, self.selection = suite, selection
        self.context = Context(suite, cache, selection.recording, selection.publishes_samples)
        self.diagnostics = self.context.diagnostics
        self.flags = [selection.keys] if selection.keys else []
        self.drafts: list[_Draft | WorkerlessJob] = []
        self.effort = 0
        self.names: set[str] = set()
        self.unreadable: list[Problem] = []
        self.data_folders: dict[str, str] = {}
        self.models: dict[str, ModelInfo] = {}
        self.fail_on: dict[tuple[str, str], tuple[WarningKind, ...]] = {}
        self.added_targets: list[str] = []  # Those that --target names and no model runs on.

    def plan(self) -> Plan:
        entries = {
            name: ModelSettings.of([*self.suite.defaults, *layers], layers[-1].place)
            for name, layers in self.suite.models.items()
        }
        check_names(self.selection, self.context)
        self.added_targets = self._targets_of_no_model(list(entries.values()))
        for name, settings in entries.items():
            self._add_entry(name, settings)
        whole = list(self._expanded())
        units = self.selection.apply(whole, self.suite)
        ids = list(job_ids(units))
        tested = {unit.target_name if isinstance(unit, Batch) else unit.target for unit in units}
        self._check_jobs(ids, tested)
        if self.selection.shard:
            units = in_shard(units, self.selection.shard)
        self._identify(whole, units)
        warnings = [*self.context.remarks, *of_kind("unused", idle_devices(self.suite, tested))]
        if not self.selection.narrows and not self.unreadable:
            warnings += of_kind("known-failure", idle_known_failures(self.suite.known, ids))
        settings_digests = {name: info.settings for name, info in self.models.items()}
        known_without_places = [entry[:-1] for entry in (*self.suite.known.entries, *self.suite.known.by_op)]
        return Plan(
            suite=self.suite.name,
            units=units,
            models=self.models,
            known=self.suite.known,
            digest=digest_of(self.suite.name, ids, settings_digests, known_without_places),
            shard=self.selection.shard,
            required=frozenset(self.selection.required),
            warnings=warnings,
            unreadable=self.unreadable,
            data_folders=self.data_folders,
            is_whole=not (self.selection.narrows or self.selection.shard),
            fail_on=self._fail_on_of_run(),
            jobs_fail_on=self.fail_on,
            baselines={name: own.against for name, own in self.suite.targets.items() if {name, own.against} <= tested},
        )

    def _fail_on_of_run(self) -> tuple[WarningKind, ...]:
        given = [layer.fail_on for layer in (*self.suite.defaults, *self.flags) if layer.fail_on is not None]
        return given[-1] if given else ()

    def _targets_of_no_model(self, entries: list[ModelSettings]) -> list[str]:
        used = {name for settings in entries for name in self._target_names(settings)}
        for keys, within in all_layers(self.suite):
            if within == "each":
                used.update(target.value for target in keys.targets or ())
        return [name for name in dict.fromkeys(self.selection.targets) if name not in used]

    def _target_names(self, settings: ModelSettings) -> list[str]:
        if settings.targets is None:
            names = [name for name in self.suite.declared if name != settings.reference_target] or [DEFAULT_TARGET]
        else:
            names = list(dict.fromkeys(target.value for target in settings.targets))
        names = [name for name in names + self.added_targets if name in self.suite.targets] if names else []
        baselines = self.suite.with_baselines(names)[len(names) :]
        return [name for name in reversed(baselines) if name != settings.reference_target] + names

    def _add_entry(self, entry: str, settings: ModelSettings) -> None:
        if "path" not in settings.places:
            self.diagnostics.add(settings.place, f"model '{entry}' needs a `path`")
        may_be_tagged_inside = settings.each is not None or settings.overrides is not None
        has_tag = may_be_tagged_inside or self.selection.has_tag(settings.tags)
        if not settings.path or not has_tag or not self.selection.may_match(entry, self.suite.name):
            self.diagnostics.excuse(entry)
            return
        whole = _Model(entry, entry, settings.path.value, settings)
        try:
            members = self._enough_members(whole)
        except Reported:
            self.diagnostics.excuse(entry)
            return
        except InputError as error:
            self._add_unreadable(whole, self._target_names(settings), error)
            return
        usual, each = settings.under(self.flags), layers_by_member(settings)
        for member in members:
            extra = each.matching(member.relative)
            own = settings.under([*extra, *self.flags]) if extra else usual
            if relative := member.relative.encode(errors="backslashreplace").decode():
                self._add_model(_Model(entry, f"{entry}/{relative}", f"{whole.source} ({relative})", own), member)
            else:
                self._add_model(whole._replace(settings=own), member)

    def _enough_members(self, whole: _Model) -> list[Member]:
        members, least = members_of(whole.settings.under(self.flags), self.context), whole.settings.min_models or 1
        if len(members) < least:
            error = InputError(f"{whole.source} holds {count(len(members), 'model')}, but needs {least}")
            if not members or not members[0].relative:
                raise error
            self._add_unreadable(whole, self._target_names(whole.settings), error)
        return members

    def _add_model(self, model: _Model, member: Member) -> None:
        settings = model.settings
        if model.name in self.names:
            self.diagnostics.add(settings.place, f"two models are named '{model.name}'")
        self.names.add(model.name)
        if settings.structure:
            self._add_graph_check(model, member, "structure", self._structure_check)
        if settings.previous:
            self._add_graph_check(model, member, "interface", self._interface_check)
        if settings.targets == () and not (settings.structure or settings.previous):
            words = f"{model.name} has no targets and no `structure`: nothing tests it"
            self.diagnostics.add(settings.place_of("targets"), words)
        shared: ModelFiles | None = None
        for target in self._target_names(settings):
            own = settings.on_target(target)
            try:
                if own is settings:
                    model_files = shared = shared or gather_files(member, settings, self.context)
                else:  # The command line wins over overrides too.
                    model_files = gather_files(member, own.under(self.flags), self.context)
                if folder := data_folder(member, settings, self.context):
                    self.data_folders[model.name] = folder
            except InputError as error:
                self._add_unreadable(model, [target], error)
            except Reported:
                self.diagnostics.excuse(model.entry)
            else:
                if model_files.settings.fail_on:
                    self.fail_on[model.name, target] = model_files.settings.fail_on
                self.drafts.append(_Draft(model, model_files, self.suite.targets[target]))
                self._count(model_files.cases.effort * (2 if own.benchmark else 1), own)

    def _count(self, jobs: int, settings: ModelSettings) -> None:
        self.effort += jobs
        if self.effort > limits.JOBS:
            shown = f"{self.effort:,}" if self.effort < 10**18 else "far more"
            words = f"this brings the plan to {shown} jobs, over the limit of {limits.JOBS:,} jobs"
            self.diagnostics.add(settings.place_of("sweep", "dims"), words)
            self.diagnostics.excuse(EVERY_MODEL)
            raise SuiteError(self.diagnostics.all())

    def _add_unreadable(
        self, model: _Model, targets: list[str], error: InputError, on_graph: str = "structure"
    ) -> None:
        self.diagnostics.excuse(model.entry)
        self.diagnostics.excuse(FLAGS)
        message = str(error).encode(errors="backslashreplace").decode()
        self.unreadable.append(Problem(model.settings.place_of("path"), f"{model.name}: {message}"))
        for target, case in [(target, "default") for target in targets] or [(GRAPH_TARGET, on_graph)]:
            self.drafts.append(WorkerlessJob(model.name, target, case, model.settings.tags, unreadable=message))

    def _add_graph_check(
        self, model: _Model, member: Member, case: str, make: Callable[[_Model, Model], StructureCheck | InterfaceCheck]
    ) -> None:
        try:
            if member.problem:
                raise InputError(member.problem)
            check = make(model, self.context.open_model(member.path))
        except InputError as error:
            self._add_unreadable(model, [], error, case)
        except Reported:
            self.diagnostics.excuse(model.entry)
        else:
            self.fail_on[model.name, GRAPH_TARGET] = model.settings.fail_on or ()
            self.drafts.append(WorkerlessJob(model.name, GRAPH_TARGET, case, model.settings.tags, check))

    def _structure_check(self, model: _Model, opened: Model) -> StructureCheck:
        wanted = model.settings.structure
        assert wanted
        other = self.context.one_model(wanted.same_as, "same_as") if wanted.same_as else None
        self._describe(model, opened, model.settings, other and other.digest)
        return StructureCheck(opened, wanted, other)

    def _interface_check(self, model: _Model, opened: Model) -> InterfaceCheck:
        assert model.settings.previous
        previous = self.context.one_model(model.settings.previous, "previous")
        self._describe(model, opened, model.settings, previous.digest)
        return InterfaceCheck(opened, previous)

    def _expanded(self) -> Iterator[Batch | WorkerlessJob]:
        compared: set[str] = set()
        for draft in self.drafts:
            if isinstance(draft, WorkerlessJob):
                yield draft
                continue
            with suppress(Reported):
                batch = self._batch(draft)
                if draft.model.name not in compared and (
                    own := conversion_batch(batch, draft.model_files, self.context)
                ):
                    compared.add(draft.model.name)
                    self.fail_on[draft.model.name, GRAPH_TARGET] = draft.model.settings.fail_on or ()
                    yield own
                yield only_compiled(batch) if batch.target.compile_only else batch

    def _batch(self, draft: _Draft) -> Batch:
        model_files = draft.model_files
        batch = build_batch(draft.model.name, model_files, draft.target, self.context)
        reference = batch.spec.reference
        targets = [load.target.digest for load in (batch.spec.load, reference) if load]
        judged_by = reference and reference.model.digest, model_files.stored_tolerance
        files = [self.context.cache.contents.digest(path) for path in batch.spec.inputs.paths()]
        self._describe(draft.model, model_files.model, model_files.settings, targets, judged_by, files)
        self.models[batch.spec.name].standards[draft.target.name] = standard_of(batch.spec, model_files.settings)
        if gate := gate_of(model_files):
            self.models[batch.spec.name] = replace(self.models[batch.spec.name], gate=gate)
        return batch

    def _describe(self, model: _Model, opened: Model, settings: ModelSettings, *more: object) -> None:
        earlier = self.models.get(model.name)
        layers = [layer.digest for layer in settings.layers]
        self.models[model.name] = ModelInfo(
            source=model.source,
            digest=earlier.digest if earlier else opened.digest,
            settings=digest_of(earlier and earlier.settings, opened.digest, layers, more),
            graph=opened.facts.graph,
            version=opened.facts.version,
            producer=opened.facts.producer,
            standards=earlier.standards if earlier else {},
            gate=earlier.gate if earlier else None,
        )

    def _check_jobs(self, ids: list[str], tested: set[str]) -> None:
        """Checks the jobs' ids and the required targets. Raises SuiteError with every mistake so far."""
        if not self.diagnostics.problems and len(set(ids)) < len(ids):
            [(repeated, _)] = Counter(ids).most_common(1)
            place = next(iter(self.suite.models.values()))[-1].place
            self.diagnostics.add(place, f"two jobs have the id {repeated}; rename one")
        for name in self.selection.required:
            if name in self.suite.targets and name not in tested and not self.diagnostics.problems:
                self.diagnostics.add(COMMAND_LINE, f"--require {name}: no job of this run is on that target")
        if problems := self.diagnostics.all():
            raise SuiteError(problems)

    def _identify(self, whole: list[Batch | WorkerlessJob], chosen: list[Batch | WorkerlessJob]) -> None:
        """Gives an identity to the chosen jobs alone, since that means reading all of their data."""
        tested = {id(unit.spec) for unit in chosen if isinstance(unit, Batch)}
        for batch in whole:
            if isinstance(batch, Batch) and id(batch.spec) in tested:
                model, target = batch.spec.name, batch.target_name
                self.models[model].identities[target] = identity_of(batch, self.context.cache.contents)
