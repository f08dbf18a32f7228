"""Puts one model on one target together: its reference, cases, tolerances, shapes and limits."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from suiterun.backends.registry import BUILT_IN, DEFAULT_REFERENCE, EVALUATOR
from suiterun.backends.spec import Workload
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import some
from suiterun.graph.facts import Facts, Model
from suiterun.inputs.feeds import uses_of
from suiterun.invariants.planning import case_for, plan_invariants
from suiterun.plan.context import Context
from suiterun.plan.conversions import conversion_of, without_element_tests
from suiterun.plan.model_files import ModelFiles
from suiterun.plan.tolerances import JobTolerances, checks_for, tolerances_for
from suiterun.plan.unused import unused_keys
from suiterun.results.records import COMPILE_JOB
from suiterun.results.warnings import of_kind
from suiterun.rounding.precision import coarser
from suiterun.samples.labels import read_labels
from suiterun.spec.inputs import InputSpec
from suiterun.spec.invariants import Invariants
from suiterun.spec.job import ALWAYS_RETRIED, Batch, Benchmark, Case, JobSpec, RoundingSpec, Stability
from suiterun.spec.loading import Limits, LoadSpec
from suiterun.spec.space import Dimension, Space
from suiterun.steps.planning import inferred_misfits
from suiterun.suite.key_table import given_keys
from suiterun.suite.keys import NO_REFERENCE, InvariantKeys, ModelSettings
from suiterun.suite.targets import Target

_USUAL_LIMITS = Limits()


def build_batch(name: str, model_files: ModelFiles, target: Target, context: Context) -> Batch:
    """Returns a batch with every case of the model on the target. `Selection` filters it and cuts it up."""
    settings, cases = model_files.settings, model_files.cases
    expanded = cases.expand()
    reference = _reference(name, model_files, target, context)
    tolerances = _tolerances(model_files, target, context)
    conversion = None if context.recording or not reference else conversion_of(model_files, tolerances)
    if conversion or tolerances.by_rank:
        tolerances = without_element_tests(tolerances, model_files, conversion is not None)
    load = _load_spec(model_files.model, target, model_files)
    unused = unused_keys(cases, model_files.recording, bool(load.ranges), tolerances)
    spec = JobSpec(
        name=name,
        load=load,
        inputs=_inputs(model_files, target, tolerances, context),
        space=None if cases.inputs.steps else cases.space,
        reference=reference,
        variant=model_files.reference_model is not None,
        tolerances=tolerances.by_output,
        general_tolerance=tolerances.general,
        rounding=_rounding(model_files, target, reference, context),
        checks=checks_for(model_files.model.facts, settings, cases, context.diagnostics),
        changed_since_recording=model_files.expected_from is not (model_files.reference_model or model_files.model),
        files=model_files.files,
        recorded_on=model_files.recording.cpu if model_files.recording else None,
        ranked=tolerances.ranked,
        benchmark=_benchmark(model_files, target, context),
        stable=Stability(**given_keys(settings.stable)) if settings.stable and settings.stable.runs != 0 else None,
        invariants=_invariants(model_files, context),
        conversion=conversion,
        stand_in=_stand_in(reference, context),
        opinions=_opinions(settings, context),
        retries=settings.retries or 0,
        retry_on=(*ALWAYS_RETRIED, *(settings.retry_on or ())),
        unsized=tuple(cases.dimensions.unbound),
        is_random=model_files.is_random,
        tags=settings.tags,
        warnings=(*cases.warnings, *of_kind("unused", unused)),
    )
    for key, mistake in mistakes_in(spec, expanded[0]) if spec.ranked or spec.inputs.steps else ():
        context.diagnostics.add(settings.place_of(key, "tolerance"), mistake)
    return Batch(spec, _with_invariants(Batch(spec, tuple(expanded)), cases.space, context))


def only_compiled(batch: Batch) -> Batch:
    """Folds a model's cases into the one job that a `compile_only` target has. Triage still needs the reference."""
    inputs = replace(batch.spec.inputs, further=())
    spec = replace(batch.spec, inputs=inputs, invariants=Invariants(), conversion=None, benchmark=None, stable=None)
    return Batch(replace(spec, checks={}), (Case(COMPILE_JOB, {}, builds=batch.usual_cases),))


def _invariants(model_files: ModelFiles, context: Context) -> Invariants:
    cases, keys = model_files.cases, model_files.settings.invariants or InvariantKeys()
    may_have_a_job = not (cases.data or model_files.is_random or context.recording)
    return plan_invariants(keys, model_files.model.facts, cases.inputs, cases.dimensions, may_have_a_job)


def _with_invariants(batch: Batch, space: Space | None, context: Context) -> tuple[Case, ...]:
    """Returns the cases with that of the invariants last, if they have a job."""
    spec, known = batch.spec, context.suite.known
    if not spec.invariants.have_a_job:
        return batch.cases

    forbids_any = not all(entry.run for entry in known.entries)

    def is_forbidden(case: Case) -> bool:
        return forbids_any and not all(entry.run for entry in known.matching(batch.job_id(case)))

    return (
        *batch.cases,
        case_for(spec.invariants, spec.load.model.facts, batch.cases, space, spec.unsized, is_forbidden),
    )


def _inputs(model_files: ModelFiles, target: Target, tolerances: JobTolerances, context: Context) -> InputSpec:
    cases = model_files.cases
    if context.recording:
        return replace(cases.inputs, further=())
    if tolerances.is_counted and cases.inputs.further:  # Such values make ties, and were never calibrated for.
        return replace(cases.inputs, further=())
    fp16 = "fp16" in (target.precision, model_files.settings.precision)
    if model_files.reference_model and cases.inputs.further:
        fp16 |= uses_of(model_files.model, context.cache).has_narrow_floats
    return cases.inputs_for(fp16)


def _stand_in(reference: LoadSpec | None, context: Context) -> Target | None:
    is_default = reference is not None and reference.target.name == DEFAULT_REFERENCE
    return context.as_reference(EVALUATOR) if is_default and not context.recording else None


def _opinions(settings: ModelSettings, context: Context) -> tuple[Target, ...]:
    names = [settings.second_opinion.value] if settings.second_opinion else [EVALUATOR, DEFAULT_REFERENCE]
    return tuple([context.as_reference(name) for name in names if name in context.suite.targets])


def _load_spec(model: Model, target: Target, model_files: ModelFiles) -> LoadSpec:
    settings, cases = model_files.settings, model_files.cases
    limits = Limits(
        timeout=settings.timeout or _USUAL_LIMITS.timeout,
        load_timeout=settings.load_timeout or _USUAL_LIMITS.load_timeout,
        memory=settings.memory,
    )
    inputs = cases.inputs
    shapes, reason = shape_mode(
        target, model.facts, cases.spans, inputs.draws if inputs.is_streamed else len(cases.expand())
    )
    if inputs.steps and inputs.steps.may_grow and target.runtime_spec.compiles(target):
        shapes, reason = "static", "its state may change its shape"
    has_one_optimum = target.backend in BUILT_IN and BUILT_IN[target.backend].needs_one_optimum(target)
    ranges = cases.ranges(has_one_optimum) if shapes == "dynamic" and target.runtime_spec.compiles(target) else {}
    return LoadSpec(model, target, limits, shapes, reason, ranges, cases.fed_initializers)


def _reference(name: str, model_files: ModelFiles, target: Target, context: Context) -> LoadSpec | None:
    settings = model_files.settings
    judge = context.suite.targets.get(settings.reference_target)
    if judge is None or settings.reference_target == NO_REFERENCE:
        return None
    is_used = not context.recording and not all(case.has_outputs for case in model_files.cases.expand())
    if is_used and _same_target(judge, target) and _same_file(model_files.model, model_files.reference_model):
        words = f"{name} on {target.name} would be compared with itself; choose another `reference`, or `none`"
        context.diagnostics.add(settings.place_of("reference"), words)
    return _load_spec(model_files.reference_model or model_files.model, context.as_reference(judge.name), model_files)


def _same_target(first: Target, second: Target) -> bool:
    return first is second or (not first.unset and not second.unset and first.for_backend() == second.for_backend())


def _same_file(model: Model, other: Model | None) -> bool:
    """Whether two models are one file. Equal copies are not, since last night's release may be tonight's too."""
    if other is None or other is model:
        return True
    return other.digest == model.digest and os.path.realpath(other.file.path) == os.path.realpath(model.file.path)


def _tolerances(model_files: ModelFiles, target: Target, context: Context) -> JobTolerances:
    facts, stored = model_files.cases.inputs.facts, model_files.stored_tolerance
    if general := context.general_tolerances.get(key := (model_files.settings, target.name, *stored.items())):
        tolerances = JobTolerances.alike(general, facts)
    else:
        on_target = context.suite.target_tolerances.get(target.name)
        tolerances = tolerances_for(facts, model_files.settings, stored, target, on_target, context.diagnostics)
        if tolerances.suits_any_model:
            context.general_tolerances[key] = tolerances.general
    if model_files.settings.previous:  # A release may add outputs.
        added = model_files.model.facts.outputs.keys() - facts.outputs.keys()
        tolerances.by_output.update(dict.fromkeys(sorted(added), Tolerance(mode="ignore")))
    return tolerances


def _rounding(model_files: ModelFiles, target: Target, reference: LoadSpec | None, context: Context) -> RoundingSpec:
    cases = model_files.cases
    runtimes = [context.as_reference(DEFAULT_REFERENCE), context.as_reference(EVALUATOR)]
    if reference and reference.target.vendor == "none" and all(reference.target is not own for own in runtimes):
        runtimes.insert(1, reference.target)  # It may have the custom operators that the model needs.
    rough = target.runtime_spec.rough_operators(target)
    used = model_files.model.facts.operators
    return RoundingSpec(
        model=model_files.expected_from,
        precision=coarser(model_files.settings.precision or "fp32", target.precision),
        runtimes=tuple(runtimes),
        gives_expected=bool(
            reference and reference.target is runtimes[0] and not (cases.data or cases.inputs.is_streamed)
        ),
        is_recorded=model_files.recording is not None,
        rough=tuple(sorted((op, error) for op, error in rough.items() if op in used)),
    )


def _benchmark(model_files: ModelFiles, target: Target, context: Context) -> Benchmark | None:
    if not (keys := model_files.settings.benchmark):
        return None
    benchmark = Benchmark(**given_keys(dataclasses.replace(keys, against=None)))
    if keys.against:
        rival = context.running_target(keys.against.value, keys.against.place)
        return replace(benchmark, against=_load_spec(model_files.rival_model, rival, model_files) if rival else None)
    if model_files.settings.previous:
        return replace(
            benchmark, against=_load_spec(model_files.rival_model, target, model_files), against_previous=True
        )
    if baseline := context.suite.targets.get(target.against):
        return replace(benchmark, against=_load_spec(model_files.rival_model, baseline, model_files))
    if any(own.against == target.name for own in context.suite.targets.values()):  # It is what the ratios go by.
        return replace(benchmark, max_slowdown=None, max_load_slowdown=None, max_memory_ratio=None)
    return benchmark


def shape_mode(
    target: Target, facts: Facts, spans: dict[str, Dimension], cases: int
) -> tuple[Literal["dynamic", "static"] | None, str | None]:
    """Decides, before any compile, whether a target compiles once for all shapes or once for each."""
    if target.shapes == "static":
        return "static", "the target says `shapes: static`"
    if not target.runtime_spec.compiles(target):
        return "dynamic" if spans else None, None
    varying = {name: (span.low, span.high) for name, span in spans.items() if span.low < span.high}
    if any(facts.inputs[name].shape is None for name in facts.required) and target.shapes == "auto":
        return "static", "an input has no declared rank"
    if not varying:
        return "static", "no dimension varies"
    if target.shapes == "dynamic":
        return "dynamic", "the target says `shapes: dynamic`"
    shapes = {name: facts.inputs[name].shape or () for name in facts.required}
    if reason := target.runtime_spec.against_dynamic(target, Workload(facts.operators, shapes, varying, cases)):
        return "static", reason
    return "dynamic", "one compile covers " + some(f"{name} {low}..{high}" for name, (low, high) in varying.items())


def mistakes_in(spec: JobSpec, first_case: Case) -> Iterator[tuple[str, str]]:
    """Yields the mistakes in `agree`, `accuracy` and `steps` that show only in a whole job, each with its key."""
    inputs, steps = spec.inputs, spec.inputs.steps
    has_labels = inputs.samples is not None and inputs.samples.has_labels
    if spec.ranked and spec.tolerances[spec.ranked].accuracy and not has_labels:
        yield "tolerance", "`accuracy` needs `samples` with `labels`"
    if spec.ranked and spec.tolerances[spec.ranked].by_rank and not (spec.reference or first_case.has_outputs):
        yield "tolerance", "`agree`, `kl` and the like need a reference"
    if spec.ranked and inputs.samples and inputs.samples.labels:
        classes, path = (inputs.facts.outputs[spec.ranked].shape or (None,))[-1], inputs.samples.labels.path
        if (
            isinstance(classes, int)
            and classes > 1
            and (largest := max(read_labels(path, inputs.samples.classes))) >= classes
        ):
            yield "samples", f"{path} has the label {largest}, but {spec.ranked} has the classes 0 to {classes - 1}"
    if spec.ranked and spec.tolerances[spec.ranked].perplexity and not inputs.samples:
        yield "tolerance", "`perplexity` needs `samples`, whose own next tokens it goes by"
    if not steps:
        return
    if has_labels:
        yield "steps", "`labels` are one for each sample, so they cannot go with `steps`"
    if missing := [name for name in steps.carry if name not in spec.load.model.facts.outputs]:
        yield "steps", f"carry: the reference's file has the output {some(missing)}, but the tested one does not"
    elif not steps.decoding and not inputs.samples:
        for words in inferred_misfits(steps, (spec.reference or spec.load).model, inputs.rules, first_case.dims):
            yield "steps", words
