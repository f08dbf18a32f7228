"""Finds the files of a suite's entry: its models, those that each is compared with, and their stored data."""

import os
from typing import NamedTuple

from suiterun import globs
from suiterun.errors import InputError, some, unknown
from suiterun.graph.facts import Model
from suiterun.graph.opening import complaint_about
from suiterun.plan.cases import DEFAULT_SEED, Cases
from suiterun.plan.context import Context
from suiterun.random_models.source import OPERATORS, SCHEME, count_in, find, free_sizes
from suiterun.results.warnings import TypedWarning
from suiterun.samples.planning import InputsToFill, plan_samples
from suiterun.sources.data_notes import MODEL_COPY, RecordingNote, read_note, read_tolerances, tolerance_files
from suiterun.sources.datasets import (
    DataSet,
    list_data_folder,
    looks_like_data,
    unread_keys,
    with_lost_outputs_as_problems,
)
from suiterun.sources.local import Found, Member
from suiterun.suite.diagnostics import Reported
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import EVERY_MODEL, ModelKeys, ModelSettings


def members_of(settings: ModelSettings, context: Context) -> list[Member]:
    """Returns the models that one entry of a suite stands for, except those under `exclude`."""
    members, remarks = _found(settings, context)
    names = {member.relative for member in members}
    for layer in settings.layers:
        context.diagnostics.expect_keys("member", layer.each or {}, names)
        choices = _with_folders(names) if layer.exclude else set()
        for pattern in layer.exclude or ():
            context.diagnostics.expect("member", pattern, choices)
    if settings.exclude:
        matches = globs.any_of(pattern.value for pattern in settings.exclude)
        members = [member for member in members if not any(map(matches, _with_folders({member.relative})))]
        remarks = [(folder, words) for folder, words in remarks if not any(map(matches, _with_folders({folder})))]
    context.remark(*(words for _, words in remarks))
    return members


def _found(settings: ModelSettings, context: Context) -> Found:
    source, diagnostics = settings.source(), context.diagnostics
    location = diagnostics.locate("path", source.path)
    if not location.startswith(SCHEME):
        if settings.operators and settings.operators[0].scope != EVERY_MODEL:
            diagnostics.add(settings.place_of("operators"), "`operators` is for a `path` such as random://100")
        return context.find(source)
    try:
        count = count_in(location)
    except InputError as error:
        diagnostics.add(source.path.place, str(error))
        raise Reported from None
    patterns = settings.operators or (Placed("*", source.path.place, source.path.scope),)
    if idle := [given for given in patterns if not any(globs.matches(name, given.value) for name in OPERATORS)]:
        diagnostics.add(idle[0].place, f"operators: {unknown('operator', idle[0].value, OPERATORS)}")
        raise Reported
    chosen = list(filter(globs.any_of(given.value for given in patterns), OPERATORS))
    return find(count, DEFAULT_SEED if settings.seed is None else settings.seed, chosen, context.cache)


def layers_by_member(settings: ModelSettings) -> globs.Index[ModelKeys]:
    """Indexes the keys under `each` by the members that they are for."""
    items = (item for layer in settings.layers for item in (layer.each or {}).items())
    return globs.Index((pattern, keys.value) for pattern, keys in items)


def _with_folders(names: set[str]) -> set[str]:
    """Members' names and the folders above them, so that excluding a folder excludes what is in it."""
    return names | {name[:end] for name in names for end, mark in enumerate(name) if mark == "/"}


class ModelFiles(NamedTuple):
    """A model's files and cases, which all targets with the same settings share."""

    model: Model
    reference_model: Model | None
    rival_model: Model  # What the baseline for latency runs.
    cases: Cases
    stored_tolerance: dict[str, float]  # The `rtol` and `atol` that files beside its stored data give.
    settings: ModelSettings
    recording: RecordingNote | None  # What `record` noted in the `data` folder.
    expected_from: Model | None  # None if that was a file of which a recording kept no copy.
    files: tuple[str, ...]  # Names for the model and for that file, if their contents differ.
    is_random: bool  # It comes from `random://`.


def gather_files(member: Member, settings: ModelSettings, context: Context) -> ModelFiles:
    if member.problem:
        raise InputError(member.problem)
    model = rival = _model_for(member, settings, context)
    reference = None
    if settings.reference and settings.reference.source:
        if settings.previous:
            context.diagnostics.add(
                settings.place_of("previous"), "`previous` is the reference's `path`; give only one"
            )
        reference = context.one_model(settings.reference.source)
        _require_same_inputs(model, reference, "reference")
    elif settings.previous:
        reference = rival = context.one_model(settings.previous, "previous")
        _require_same_inputs(model, reference, "previous release")
    if settings.benchmark and settings.benchmark.against:
        rival = _model_for(member, settings.without_overrides().on_target(settings.benchmark.against.value), context)
        _require_same_inputs(model, rival, "baseline")
    folder = data_folder(member, settings, context)
    data, stored = _stored_data(_unless_streamed(member, settings, context), folder, context)
    note = read_note(folder) if folder and data else None
    data = with_lost_outputs_as_problems(data, note.sets if note else ())
    usual = free_sizes(model.facts) if member.is_random else ()
    cases = Cases((reference or model).facts, data, settings, context.diagnostics, context.cache.contents, usual)
    if settings.samples:
        inputs = _for_samples(cases, model)
        cases.take_samples(
            plan_samples(settings, inputs, context.cache, context.diagnostics, context.publishes_samples)
        )
    cases.consult(reference or model, model.facts, context.cache)
    if not data and (complaint := complaint_about(model, context.cache)):  # With stored data, only a failure says so.
        context.remarks[
            TypedWarning("note", f"ONNX's checker refuses {os.path.basename(member.path)}: {complaint}")
        ] = None
    if member.loose:
        used = {os.path.realpath(path) for path in cases.inputs.paths()}
        _remark_on_loose([path for path in member.loose if os.path.realpath(path) not in used], context)
    expected_from: Model | None = reference or model
    if folder and note and note.model != (reference or model).digest:
        expected_from = _recorded_model(folder, note, context)
    is_same = expected_from is not None and expected_from.digest == model.digest
    files = (
        () if is_same else _file_names(member, settings, is_recorded=expected_from is not reference or not reference)
    )
    return ModelFiles(model, reference, rival, cases, stored, settings, note, expected_from, files, member.is_random)


def _file_names(member: Member, settings: ModelSettings, is_recorded: bool) -> tuple[str, ...]:
    """Names the tested file and the one that it is held to. Folders are shown only to tell the two apart."""
    other = (settings.reference.source if settings.reference else None) or settings.previous
    written = (
        member.relative or settings.source().path.value,
        other.path.value if other and not is_recorded else "the file that was recorded",
    )
    names = tuple(os.path.basename(path.partition("?")[0]) for path in written)
    return names if names[0] != names[1] else written


def _unless_streamed(member: Member, settings: ModelSettings, context: Context) -> Member:
    """Drops the stored data under `samples` or `steps`, since it holds only one run's inputs and outputs."""
    key = "samples" if settings.samples else "steps" if settings.steps else None
    if key and settings.data:
        context.diagnostics.add(settings.place_of(key), f"`{key}` cannot be recorded or stored; leave out `data`")
        raise Reported
    if key and member.data:
        context.remark(f"the stored data beside {member.path} is not used, because of `{key}`")
    return member._replace(data=[]) if key else member


def _for_samples(cases: Cases, tested: Model) -> InputsToFill:
    inputs, steps = cases.inputs, cases.inputs.steps
    carried, decodes = list(steps.carry.values()) if steps else [], bool(steps and steps.decoding)
    return InputsToFill(inputs.rules, cases.dimensions.declared, [inputs.facts, tested.facts], carried, decodes)


def _recorded_model(folder: str, note: RecordingNote, context: Context) -> Model | None:
    try:
        copy = context.open_model(os.path.join(folder, MODEL_COPY))
    except InputError:
        return None
    return copy if copy.digest == note.model else None


def data_folder(member: Member, settings: ModelSettings, context: Context) -> str | None:
    if not settings.data:
        return None
    return os.path.normpath(os.path.join(context.diagnostics.locate("data", settings.data), member.relative))


def _model_for(member: Member, settings: ModelSettings, context: Context) -> Model:
    repointed = any(layer.path for layer in settings.layers if layer.is_override)
    return context.one_model(settings.source()) if repointed else context.open_model(member.path)


def _require_same_inputs(model: Model, other: Model, role: str) -> None:
    if set(other.facts.required) != set(model.facts.required):
        raise InputError(f"its inputs are {model.facts.required}, but its {role}'s are {other.facts.required}")


def _stored_data(member: Member, folder: str | None, context: Context) -> tuple[list[DataSet], dict[str, float]]:
    data = [] if folder else member.data
    tolerances_under_data: tuple[str, ...] = ()
    if folder and not context.recording:
        listing = list_data_folder(folder)
        data, tolerances_under_data = listing.data, tolerance_files(listing.files)
        context.remark(*listing.remarks)
        _remark_on_loose(sorted(entry.path for entry in listing.files if looks_like_data(entry.name)), context)
    for data_set in data:
        if data_set.archive and (keys := unread_keys(data_set)):
            context.remark(f"{data_set.archive.path}: only `inputs` and `outputs` are read, not {some(keys)}")
    stored, remarks = read_tolerances([*member.tolerance_files, *tolerances_under_data])
    context.remark(*remarks)
    return data, stored


def _remark_on_loose(paths: list[str], context: Context) -> None:
    if paths:
        context.remark(f"not read: {some(paths, 3)}; stored data belongs in a folder such as test_data_set_0")
