"""Writes a failing piece as a test folder with a suite, and checks that it fails again."""

import dataclasses
import math
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from msgspec.structs import replace

from suiterun.backends.weights import all_tensors, embed_external, external_place
from suiterun.compare.measures import spread
from suiterun.compare.tolerance import COUNTED_KEYS, Tolerance
from suiterun.errors import UsageError
from suiterun.graph.cutting import value_info_for
from suiterun.graph.opening import open_model
from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.plan.jobs import Selection
from suiterun.plan.planner import make_plan
from suiterun.results.records import Result
from suiterun.spec.job import Batch
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import Artifact, File, copy_file
from suiterun.suite.loader import load_suite
from suiterun.tensors.protos import write_set
from suiterun.tensors.raw import Values
from suiterun.tensors.types import cast_floats, is_float, name_of
from suiterun.triage.experiments import Experiments
from suiterun.triage.inner_tensors import ranges_of
from suiterun.triage.pieces import Pieces
from suiterun.triage.submodel import Submodel, answers_for
from suiterun.workers.requests import cast_for

_MOST_EMBEDDED = 1 << 30  # A model file cannot hold 2 GB.
_MOST_DEFLATED = 1 << 20  # Larger files are weights, which take long and hardly shrink.


def write_reproducer(pieces: Pieces, submodel: Submodel, folder: Path) -> tuple[LoadSpec, list[tuple[Values, Values]]]:
    """Returns its model as the target loads it, and each data set's inputs and outputs."""
    experiments, spec = pieces.experiments, pieces.spec
    folder.mkdir()
    expected = submodel.expected or answers_for(pieces, submodel) or [{} for _ in submodel.feeds]
    _declare_outputs(submodel.model, expected)
    save_model(submodel.model, pieces.graph.folder, folder)
    model = open_model(str(folder / "model.onnx"), experiments.slot.cache)
    declared, runs = model.facts.outputs, []
    load = replace(spec.load, model=model, ranges=ranges_of(model.facts.inputs, pieces.load, submodel.feeds))
    for number, (given, right) in enumerate(zip(submodel.feeds, expected, strict=True)):
        feeds = cast_for(load, {name: given[name] for name in model.facts.inputs})
        answers = {name: cast_floats(right[name], declared[name].dtype) for name in declared if name in right}
        write_set(folder / f"test_data_set_{number}", feeds, answers, declared | model.facts.inputs)
        runs.append((feeds, answers))
    write_suite(experiments, *_suite_keys(experiments, load, submodel), folder)
    if experiments.failure.cause == "fallback":  # As that suite has it.
        load = replace(load, target=dataclasses.replace(load.target, min_offload=1))
    return load, runs


def _declare_outputs(model: onnx.ModelProto, expected: list[Values]) -> None:
    """Gives each output the rank that inference could not, since ONNX's checker wants one."""
    for output in model.graph.output:
        values = [own[output.name] for own in expected if isinstance(own.get(output.name), np.ndarray)]
        if values and not output.type.tensor_type.HasField("shape") and not output.type.HasField("optional_type"):
            output.CopyFrom(value_info_for(output.name, values, sized=False))


def target_keys(load: LoadSpec) -> dict[str, Any]:
    """Returns the target as a reproducer's suite writes it."""
    target = {key: value for key, value in load.target.written.items() if key != "engine_cache"}
    if load.shapes == "static" or load.ranges:
        target["shapes"] = load.shapes
    if load.target.runtime_spec.may_leave_nodes(load.target):
        target["min_offload"] = 0
    return target


def _suite_keys(experiments: Experiments, load: LoadSpec, submodel: Submodel) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the keys of the target, and those of the model."""
    spec, inputs, target = experiments.spec, load.model.facts.inputs, target_keys(load)
    if experiments.failure.cause == "fallback":
        target["min_offload"] = 1
    tolerances = {
        name: _as_keys(
            _for_own_file(rule, submodel.seen.sizes.get(name), spec.variant), submodel.expected[-1].get(name), inputs
        )
        for name, rule in (submodel.tolerances if experiments.mismatch else {}).items()
    }
    if tolerances:
        target["tolerance"] = {"outputs": tolerances}
    entry: dict[str, Any] = {"path": ".", "reference": "none"}
    if spec.variant:  # It would run the changed file, and so agree with the target.
        entry["second_opinion"] = "none"
    if spec.rounding.precision != load.target.precision:
        entry["precision"] = spec.rounding.precision
    if experiments.failure.cause == "timeout":
        entry |= {"timeout": load.limits.timeout, "load_timeout": load.limits.load_timeout}
    if ranged := dict(_ranged_inputs(load)):
        entry["inputs"] = ranged
    return target, entry


def write_suite(experiments: Experiments, target: dict[str, Any], entry: dict[str, Any], folder: Path) -> None:
    suite = {
        "version": 1,
        "name": "reproducer",
        "targets": {experiments.spec.load.target.name: target},
        "models": {"reproducer": entry},
    }
    job = " ".join(experiments.failure.id.split())
    heading = f"# Reproduces {experiments.failure.cause} from {job!a}. Run `suiterun suite.yaml`.\n"
    if experiments.failure.files:
        heading += "# The piece is from {!a}, and the stored outputs from {!a}.\n".format(*experiments.failure.files)
    (folder / "suite.yaml").write_text(heading + yaml.dump(suite, Dumper=_Dumper, sort_keys=False), encoding="utf-8")


class _Dumper(yaml.SafeDumper):
    """Quotes text like `1e3`. PyYAML writes YAML 1.1, but suites are read as 1.2, in which that is a number."""


_NUMBER_IN_1_2 = re.compile(r"[-+]?[0-9.]+[eE][-+]?[0-9]+$|0o|0[0-9]+$")
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER_IN_1_2, None)


def save_model(piece: onnx.ModelProto, weights_folder: str, folder: Path) -> None:
    external = [tensor for tensor in all_tensors(piece) if external_place(tensor)]
    sizes = [int(external_place(tensor).get("length", 8 * math.prod(tensor.dims))) for tensor in external]
    if sum(sizes) < _MOST_EMBEDDED:
        embed_external(piece, weights_folder)
    else:
        for name in {external_place(tensor)["location"] for tensor in external}:
            copy_file(os.path.join(weights_folder, name), folder / name)
    if not all(output.HasField("type") for output in piece.graph.output):  # After a crash, no value shows the type.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            inferred = onnx.shape_inference.infer_shapes(piece).graph
            types = {
                value.name: value.type for value in (*inferred.output, *inferred.value_info) if value.type.ByteSize()
            }
            for output in piece.graph.output:
                output.type.CopyFrom(types.get(output.name, output.type))
    (folder / "model.onnx").write_bytes(piece.SerializeToString())


def _for_own_file(tolerance: Tolerance, sizes: tuple[float, float] | None, is_variant: bool) -> Tolerance:
    """Turns `measured` into a number for a reproducer of a changed file, which must not set its own allowance."""
    if tolerance.unasked and not sizes:  # The fixed default may have decided, where a suite's `measured` would not.
        return tolerance.default()
    if not (is_variant and tolerance.measured and sizes):
        return tolerance
    allowed, error = sizes
    return replace(tolerance.default(), rtol=0, atol=float(f"{min(allowed, 0.7 * error):.3g}"))


def _as_keys(tolerance: Tolerance, expected: Any, inputs: dict[str, Any]) -> Any:
    if tolerance.mode != "values":
        return tolerance.mode
    ranks = {"agree": tolerance.agree, "top": tolerance.top} if tolerance.agree else {}
    tensor = expected[0] if isinstance(expected, list) and expected else expected
    if not isinstance(tensor, np.ndarray) or not is_float(name_of(tensor.dtype)):
        given = {key: value for key, value in tolerance.by_name.items() if key not in COUNTED_KEYS}
        return given | ({"measured": tolerance.measured} if tolerance.measured else {}) | ranks
    with np.errstate(all="ignore"):
        rtol, atol = tolerance.for_floats([name_of(tensor.dtype)], spread(tensor).largest)
    keys = {"rtol": rtol, "atol": atol} if tolerance.elementwise else {}
    mask = tolerance.mask if tolerance.mask_axes and tolerance.mask in inputs else None
    others = {"cosine": tolerance.cosine, "snr_db": tolerance.snr_db, "measured": tolerance.measured, "mask": mask}
    return keys | ranks | {key: value for key, value in others.items() if value is not None}


def _ranged_inputs(load: LoadSpec) -> Iterator[tuple[str, Any]]:
    for name, axes in load.ranges.items():
        if any(low < high for low, high, _ in axes):
            shape = [{"min": low, "max": high} | ({"opt": list(usual)} if usual else {}) for low, high, usual in axes]
            yield name, {"shape": shape}


def failure_of(experiments: Experiments, folder: Path) -> Result | None:
    """Runs the folder's suite as a user would, in a new worker."""
    try:
        plan = make_plan(load_suite(str(folder / "suite.yaml")), Selection(), experiments.slot.cache)
    except UsageError:
        return None
    results: list[Any] = []
    for batch in plan.batches:
        # On a cluster's node, the variables that the target names were expanded by the driver.
        own, left = experiments.spec.load, experiments.time_left()
        target = dataclasses.replace(own.target, min_offload=batch.target.min_offload)
        limits = replace(
            own.limits, timeout=min(own.limits.timeout, left), load_timeout=min(own.limits.load_timeout, left)
        )
        load = replace(batch.spec.load, target=target, limits=limits)
        experiments.slot.drop_worker()
        run_batch(
            BatchWork(Batch(replace(batch.spec, load=load, opinions=()), batch.cases)), experiments.slot, results.append
        )
    return next(
        (item for item in results if isinstance(item, Result) and item.cause == experiments.failure.cause), None
    )


def artifacts(folder: Path, relative: str) -> Iterator[Artifact]:
    """The folder's files, and all of them as one archive to attach."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield Artifact(f"{relative}/{path.relative_to(folder)}", File(str(path)))
    archive = folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
        for path in sorted(folder.rglob("*")):
            is_small = path.stat().st_size < _MOST_DEFLATED
            bundle.write(path, Path(relative).name / path.relative_to(folder), zipfile.ZIP_DEFLATED * is_small)
    yield Artifact(f"{relative}.zip", File(str(archive)))
