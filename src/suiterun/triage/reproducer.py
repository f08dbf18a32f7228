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
from suiterun.checks.batch import BatchWork, run_batch
from suiterun.checks.feeds import Step
from suiterun.errors import UsageError
from suiterun.models.opening import open_model
from suiterun.plan.jobs import Batch, LoadSpec
from suiterun.plan.planner import make_plan
from suiterun.plan.selection import Selection
from suiterun.results import Result
from suiterun.storage.files import Artifact, File, link_or_copy
from suiterun.suite.keys import given_keys
from suiterun.suite.loader import load_suite
from suiterun.tensors.dtypes import cast_floats, is_float, name_of
from suiterun.tensors.protos import write_set
from suiterun.tensors.raw import Values
from suiterun.triage.lab import Lab
from suiterun.triage.pieces import Pieces, Trial
from suiterun.values.measures import spread
from suiterun.values.tolerance import Bound, Tolerance
from suiterun.workers.session import cast_for

_MOST_EMBEDDED = 1 << 30  # A model file cannot hold 2 GB.


def write_reproducer(pieces: Pieces, trial: Trial, judges: list[LoadSpec], folder: Path) -> None:
    lab, spec = pieces.lab, pieces.spec
    folder.mkdir()
    _save_model(pieces.model_of(trial.nodes, trial.outputs), pieces.graph.folder, folder)
    model = open_model(str(folder / "model.onnx"), lab.slot.cache)
    declared = model.facts.outputs
    for number, (step, truth) in enumerate(zip(pieces.steps, pieces.truth, strict=True)):
        feeds = cast_for(replace(spec.load, model=model), {name: truth[name] for name in model.facts.inputs})
        if lab.mismatch:
            answers = {name: cast_floats(truth[name], declared[name].dtype) for name in declared}
        else:
            on_piece = [replace(judge, model=model, ranges={}, shapes="static") for judge in judges]
            answers = _answers(lab, on_piece, step._replace(feeds=feeds))
        write_set(folder / f"test_data_set_{number}", feeds, answers, declared | model.facts.inputs)
    target = {key: value for key, value in spec.load.target.written.items() if key != "engine_cache"}
    if spec.load.shapes == "static" or spec.load.ranges:
        target["shapes"] = spec.load.shapes
    if spec.load.target.runtime_spec.may_leave_nodes(spec.load.target):
        target["min_offload"] = 0
    tolerances = {
        name: _as_keys(
            _for_own_file(rule, trial.sizes.get(name), spec.variant), pieces.truth[-1][name], model.facts.inputs
        )
        for name, rule in trial.tolerances.items()
    }
    if tolerances:
        target["tolerance"] = {"outputs": tolerances}
    entry: dict[str, Any] = {"path": ".", "reference": "none"}
    if spec.variant:  # It would run the changed file, and so agree with the target.
        entry["second_opinion"] = "none"
    if spec.rounding.precision != spec.load.target.precision:
        entry["precision"] = spec.rounding.precision
    if ranged := dict(_ranged_inputs(pieces, model.facts.inputs)):
        entry["inputs"] = ranged
    suite = {
        "version": 1,
        "name": "reproducer",
        "targets": {spec.load.target.name: target},
        "models": {"reproducer": entry},
    }
    heading = (
        f"# Reproduces {lab.failure.cause} from {' '.join(lab.failure.id.split())!a}. Run `suiterun suite.yaml`.\n"
    )
    (folder / "suite.yaml").write_text(heading + yaml.dump(suite, Dumper=_Dumper, sort_keys=False), encoding="utf-8")


class _Dumper(yaml.SafeDumper):
    """PyYAML writes YAML 1.1, in which `1e3` is text; suites are read as 1.2, in which it is a number."""


_NUMBER_IN_1_2 = re.compile(r"[-+]?[0-9.]+[eE][-+]?[0-9]+$|0o|0[0-9]+$")
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER_IN_1_2, None)


def _save_model(piece: onnx.ModelProto, weights_folder: str, folder: Path) -> None:
    external = [tensor for tensor in all_tensors(piece) if external_place(tensor)]
    sizes = [int(external_place(tensor).get("length", 8 * math.prod(tensor.dims))) for tensor in external]
    if sum(sizes) < _MOST_EMBEDDED:
        embed_external(piece, weights_folder)
    else:
        for name in {external_place(tensor)["location"] for tensor in external}:
            link_or_copy(os.path.join(weights_folder, name), folder / name)
    if not all(output.HasField("type") for output in piece.graph.output):  # After a crash, no value shows the type.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            inferred = onnx.shape_inference.infer_shapes(piece).graph
            types = {
                value.name: value.type for value in (*inferred.output, *inferred.value_info) if value.type.ByteSize()
            }
            for output in piece.graph.output:
                output.type.CopyFrom(types.get(output.name, output.type))
    (folder / "model.onnx").write_bytes(piece.SerializeToString())


def _answers(lab: Lab, judges: list[LoadSpec], step: Step) -> Values:
    """What a crashing piece should give, if anything here can compute that."""
    observations = (lab.on_reference(judge, step) for judge in judges)
    return next((seen.outputs for seen in observations if not seen.fault), {})


def _for_own_file(tolerance: Tolerance, sizes: tuple[float, float] | None, is_variant: bool) -> Tolerance:
    """A reproducer holds only the changed file, which must not set its own allowance. It gets the number instead."""
    if not (is_variant and tolerance.measured and sizes):
        return tolerance
    allowed, error = sizes
    return replace(tolerance.default(), rtol=Bound(0), atol=Bound(float(f"{min(allowed, 0.7 * error):.3g}")))


def _as_keys(tolerance: Tolerance, expected: Any, inputs: dict[str, Any]) -> Any:
    if tolerance.mode != "values":
        return tolerance.mode
    ranks = {"agree": tolerance.agree, "top": tolerance.top} if tolerance.agree else {}
    tensor = expected[0] if isinstance(expected, list) and expected else expected
    if not isinstance(tensor, np.ndarray) or not is_float(name_of(tensor.dtype)):
        given = given_keys(replace(tolerance.integers.without_ranks(), measured=tolerance.measured))
        return {key: value for key, value in given.items() if key not in ("mode", "mask", "outputs")} | ranks
    with np.errstate(all="ignore"):
        rtol, atol = tolerance.for_floats([name_of(tensor.dtype)], spread(tensor).largest)
    keys = {"rtol": rtol, "atol": atol} if tolerance.elementwise else {}
    mask = tolerance.mask if tolerance.mask_axes and tolerance.mask in inputs else None
    others = {"cosine": tolerance.cosine, "snr_db": tolerance.snr_db, "measured": tolerance.measured, "mask": mask}
    return keys | ranks | {key: value for key, value in others.items() if value is not None}


def _ranged_inputs(pieces: Pieces, inputs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, axes in pieces.ranges_of(inputs, pieces.spec.load).items():
        if any(low < high for low, high, _ in axes):
            shape = [{"min": low, "max": high} | ({"opt": list(usual)} if usual else {}) for low, high, usual in axes]
            yield name, {"shape": shape}


def fails_again(lab: Lab, folder: Path) -> bool:
    """Runs the folder's suite as a user would, in a new worker."""
    try:
        plan = make_plan(load_suite(str(folder / "suite.yaml")), Selection(), lab.slot.cache)
    except UsageError:
        return False
    results: list[Any] = []
    for batch in plan.batches:
        # On a cluster's node, the variables that the target names were expanded by the driver.
        own, left = lab.spec.load, lab.time_left()
        target = dataclasses.replace(own.target, min_offload=batch.target.min_offload)
        limits = replace(
            own.limits, timeout=min(own.limits.timeout, left), load_timeout=min(own.limits.load_timeout, left)
        )
        load = replace(batch.spec.load, target=target, limits=limits)
        lab.slot.drop_worker()
        run_batch(BatchWork(Batch(replace(batch.spec, load=load, opinions=()), batch.cases)), lab.slot, results.append)
    return any(isinstance(result, Result) and result.cause == lab.failure.cause for result in results)


def artifacts(folder: Path, relative: str) -> Iterator[Artifact]:
    """The folder's files, and all of them as one archive to attach."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield Artifact(f"{relative}/{path.relative_to(folder)}", File(str(path)))
    archive = folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
        for path in sorted(folder.rglob("*")):
            bundle.write(path, Path(relative).name / path.relative_to(folder))
    yield Artifact(f"{relative}.zip", File(str(archive)))
