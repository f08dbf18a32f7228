"""Decides whether a model is a conversion of the file that it is held to, and plans what follows from that."""

import math
import os

import msgspec
from msgspec.structs import replace

from suiterun.compare.tolerance import Tolerance
from suiterun.graph.facts import Model
from suiterun.plan.context import Context
from suiterun.plan.model_files import ModelFiles
from suiterun.plan.tolerances import JobTolerances
from suiterun.results.records import CONVERSION_JOB, Gate
from suiterun.spec.job import Batch, Case, Conversion
from suiterun.storage.cache import Cache


def conversion_of(model_files: ModelFiles, tolerances: JobTolerances) -> Conversion | None:
    """Returns the conversion, if the model holds narrower types than `previous`.

    A reference's file counts only where the suite says `precision: int8` and gives no numbers. Otherwise a Cast that
    has crept into a file would excuse itself.
    """
    new, old = model_files.model, model_files.reference_model
    if old is None or model_files.cases.data or set(new.facts.narrow) <= set(old.facts.narrow):
        return None
    has_limits = any(own.has_numbers for own in tolerances.by_output.values())
    is_declared = model_files.settings.precision == "int8" and not has_limits
    return Conversion(has_limits) if model_files.settings.previous or is_declared else None


def without_element_tests(tolerances: JobTolerances, model_files: ModelFiles, is_conversion: bool) -> JobTolerances:
    """Frees the outputs that the suite gives no numbers for: all of a conversion's, or a counted decoder's state."""
    steps = model_files.cases.inputs.steps
    names = tolerances.by_output if is_conversion else steps.carry if steps and tolerances.by_rank else ()

    def freed(name: str, own: Tolerance) -> Tolerance:
        is_free = name in names and own.mode == "values" and not own.has_numbers and (is_conversion or own.is_default)
        return own.unjudged() if is_free else own

    return tolerances._replace(by_output={name: freed(name, own) for name, own in tolerances.by_output.items()})


def conversion_batch(usual: Batch, model_files: ModelFiles, context: Context) -> Batch | None:
    """Returns the batch of `MODEL::graph::conversion`, if there is that job. `usual` is the model's on any target."""
    spec, settings = usual.spec, model_files.settings
    if (
        settings.conversion is False
        or not spec.reference
        or not spec.variant
        or context.recording
        or model_files.cases.data
    ):
        return None
    is_counted = spec.ranked is not None and spec.tolerances[spec.ranked].by_rank
    may_be_same = settings.previous and (
        settings.conversion
        or (is_counted and _shares_most_weights(spec.load.model, spec.reference.model, context.cache))
    )
    if not (spec.conversion or may_be_same):
        return None
    # The invariants' case has several rows and positions, and some faults show only in the longest input.
    cases = usual.cases
    chosen = [
        *cases[len(usual.usual_cases) :],
        max(cases, key=lambda case: math.prod(filter(None, case.dims.values()))),
    ]
    sizes = tuple({tuple(case.dims.items()): case.dims for case in chosen}.values())
    own = replace(
        spec,
        load=replace(spec.reference, model=spec.load.model),
        conversion=replace(spec.conversion or Conversion(is_counted), sizes=sizes),
        invariants=replace(spec.invariants, checked=()),
        benchmark=None,
        stable=None,
        warnings=(),
    )
    return Batch(own, (Case(CONVERSION_JOB, {}),))


def _shares_most_weights(new: Model, old: Model, cache: Cache) -> bool:
    ours, theirs = (_weights_of(model, cache) for model in (new, old))
    return 2 * sum(size for digest, size in ours.items() if digest in theirs) > sum(ours.values())


def _weights_of(model: Model, cache: Cache) -> dict[str, int]:
    """Returns the number of values in each of a model's weights, by its digest."""

    def read() -> bytes:
        from suiterun.conversion.sources import constants_in  # They import onnx.
        from suiterun.graph.nodes import tensor_digest
        from suiterun.graph.reading import load_graph

        tensors = (tensor for _, tensor in constants_in(load_graph(model.file.path).graph))
        folder = os.path.dirname(model.file.path)
        return msgspec.json.encode({tensor_digest(tensor, folder): math.prod(tensor.dims) for tensor in tensors})

    return msgspec.json.decode(cache.remember(model.file.path, f"weights {model.digest}", read), type=dict[str, int])


def gate_of(model_files: ModelFiles) -> Gate | None:
    """Returns the two files of a model that has `previous`."""
    if not (model_files.settings.previous and model_files.reference_model and model_files.files):
        return None
    new_bytes, old_bytes = model_files.model.file.total_bytes(), model_files.reference_model.file.total_bytes()
    return Gate(new=model_files.files[0], old=model_files.files[1], new_bytes=new_bytes, old_bytes=old_bytes)
