"""False reds on healthy runtimes, and planted faults caught, by each way to judge. Usage: verdicts.py [SEED]

suiterun's verdicts are those of the real command. The fixed default's and Polygraphy's are their own comparisons
of the same outputs, and under `steps` of the first step alone.
"""

import json
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import planting
import subjects
from measuring import SUITERUN, jobs_in, measure, verdict
from polygraphy.comparator import IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

from suiterun.compare.outputs import compare
from suiterun.feeds import feeds_of
from suiterun.plan.jobs import Selection
from suiterun.plan.planner import make_plan
from suiterun.storage.cache import Cache
from suiterun.suite.loader import load_suite
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

TARGETS = {
    "cpu": {},
    "onnx-reference": {},
    "openvino-cpu": {"optional": True},
    "webgpu": {"optional": True},
    "migraphx-ref": {"optional": True},
    "migraphx-ref-fp16": {"backend": "migraphx", "device": "ref", "precision": "fp16", "optional": True}
    | {"python": "${SUITERUN_MIGRAPHX_PYTHON:-}"},
}
SEEDS = 5
FAULTS_IN = {"minilm": 40, "resnet18": 32, "piper": 32}
FAULTS_IN_A_SMALL_MODEL, COARSE_FAULTS = 12, 6
VISIBLE = 20  # Times the largest error of a healthy fp32 runtime.
JUDGES = ("fixed default", "Polygraphy's default", "suiterun's default")
FIXED, OURS = JUDGES[0], JUDGES[-1]


class Trial(NamedTuple):
    """One job, and whether each judge found it red."""

    subject: str
    target: str
    error: float
    red: dict[str, bool]
    job: dict  # Its entry in results.json.


def run_suite(folder, name, entries):
    path = folder / f"{name}.yaml"
    # A second opinion takes time, and clears no target. The invariants' jobs have a benchmark of their own.
    defaults = {"second_opinion": "none", "invariants": False}
    path.write_text(json.dumps({"targets": TARGETS, "defaults": defaults, "models": entries}))
    measure([*SUITERUN, path, "--no-triage", "--out", folder / name, "--cache-dir", folder / "cache"], (0, 1))
    return {job["id"]: job for job in jobs_in(folder / name)}


def raw_outputs(folder, name, job_ids):
    """Yields a job's id, its fixed tolerances, the target's outputs and the reference's, for each draw."""
    with Cache(folder / "cache") as cache, closing(WorkerSlot(cache)) as slot:
        for batch in make_plan(load_suite(str(folder / f"{name}.yaml")), Selection(), cache).batches:
            spec = batch.spec
            sides = RemoteSession(slot, spec.load), RemoteSession(slot.companion(spec.reference.target), spec.reference)
            for case in batch.only(job_ids.__contains__).cases:
                for step in map(feeds_of(spec.inputs, case, cache.contents).step, range(spec.inputs.repeats)):
                    yield batch.job_id(case), spec.tolerances, *(side.run(step.feeds, step.dims) for side in sides)


def largest_error(ours, theirs):
    if any(ours[name].shape != value.shape for name, value in theirs.items()):
        return np.inf
    return max(np.abs(ours[name].astype(float) - value).max() for name, value in theirs.items())


def judged(folder, name, entries):
    """Jobs that a runtime cannot run are named, and left out."""
    default = run_suite(folder, name, entries)
    answered = (None, "mismatch", "reference")
    ran = {job_id for job_id, job in default.items() if job["cause"] in answered and job["status"] != "skipped"}
    unrun = {
        (job["model"].split("@")[0], job["target"], job["cause"]) for job in default.values() if job["id"] not in ran
    }
    for model, target, cause in sorted(unrun, key=str):
        print(f"  {model} does not run on {target}: {cause or 'skipped'}")
    errors, fixed_red, polygraphy_red = defaultdict(float), defaultdict(bool), defaultdict(bool)
    for job_id, tolerances, ours, theirs in raw_outputs(folder, name, ran):
        fixed_red[job_id] |= bool(compare(ours, theirs, tolerances, {}).wrong)
        errors[job_id] = max(errors[job_id], largest_error(ours, theirs))
        matches = SimpleCompareFunc()(IterationResult(ours, runner_name="a"), IterationResult(theirs, runner_name="b"))
        polygraphy_red[job_id] |= not all(matches.values())
    trials = []
    for job_id in sorted(ran):
        job = default[job_id]
        red = fixed_red[job_id], polygraphy_red[job_id], job["cause"]
        verdicts = dict(zip(JUDGES, map(bool, red), strict=True))
        trials.append(Trial(job["model"].split("@")[0], job["target"], errors[job_id], verdicts, job))
    return trials


def healthy(folder, name, models, targets, first_seed):
    entries = {
        f"{model.name}@{seed}": {
            "path": str(model.path),
            **model.keys,
            "seed": seed,
            "targets": model.targets or targets,
        }
        for model in models
        for seed in range(first_seed * SEEDS, (first_seed + 1) * SEEDS)
    }
    return judged(folder, name, entries)


def faulty(folder, name, counts, kinds, seed):
    entries = {}
    for model, count in counts:
        for fault, path in planting.planted(model, kinds, count, seed):
            keys = {"path": str(path), "reference": {"path": str(model.path)}, **model.keys}
            entries[f"{model.name}@{fault}"] = keys | {"seed": seed, "targets": ["cpu"]}
    return judged(folder, name, entries)


def reds(trials, judge):
    return sum(trial.red[judge] for trial in trials)


def print_table(rows):
    print(f"| Red under | {' | '.join(JUDGES)} |\n|---|{'---|' * len(JUDGES)}")
    for label, trials in rows.items():
        print(f"| {label}: {len(trials)} jobs | {' | '.join(str(reds(trials, judge)) for judge in JUDGES)} |")


def print_shares(trials):
    shares = defaultdict(list)
    for trial in trials:
        shares[trial.subject, trial.target].append(trial.job.get("rounding") or 0)
    for (subject, target), used in shares.items():
        print(f"  {subject} on {target} uses {min(used):.2f} to {max(used):.2f} of the measured allowance")


def main(folder, seed):
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    models, unlike = list(subjects.in_fp32(folder)), list(subjects.with_unlike_values(folder))
    coarse_models = [*subjects.in_fp16(folder), *subjects.in_int8(folder)]
    well = healthy(folder, "healthy", models + unlike, list(TARGETS), seed)
    well_coarse = healthy(folder, "healthy-coarse", coarse_models, ["cpu"], seed)
    in_fp32 = [trial for trial in well if "fp16" not in trial.target]
    usual_error = {
        own.name: max(trial.error for trial in in_fp32 if trial.subject == own.name) for own in models + unlike
    }
    counts = [(model, FAULTS_IN.get(model.name, FAULTS_IN_A_SMALL_MODEL)) for model in models + unlike]
    fine = faulty(folder, "fine", counts, planting.FINE, seed)
    coarse = faulty(folder, "coarse", [(model, COARSE_FAULTS) for model in coarse_models], planting.COARSE, seed)
    visible = [trial for trial in fine if trial.error > VISIBLE * usual_error[trial.subject]]
    in_unlike = [trial for trial in visible if trial.subject in {model.name for model in unlike}]

    print_shares(well + well_coarse)
    for trial in well + well_coarse:
        if trial.red[OURS]:
            print(f"  false red: {trial.job['id']}: {trial.job['message']}")
        elif any("proves nothing" in words for words in trial.job.get("warnings", ())):
            print(f"  said to prove nothing: {trial.job['id']}: {trial.job['message']}")
    for trial in visible + coarse:
        if not trial.red[OURS]:
            print(f"  missed: {trial.job['id']}, at {trial.job.get('rounding')} of the allowance")
    print_table(
        {
            "Healthy, fp32": in_fp32,
            "Healthy, on an fp16 target": [trial for trial in well if "fp16" in trial.target],
            "Healthy fp16 and int8 files": well_coarse,
            f"Faults over {VISIBLE} times a healthy error": [trial for trial in visible if trial not in in_unlike],
            "The same in the detector, the masked scores and the decoder": in_unlike,
            "Smaller faults": [trial for trial in fine if trial not in visible],
            "Coarse faults in fp16 and int8 files": coarse,
        }
    )
    lost = [trial for trial in coarse + fine if trial.red[FIXED] and not trial.red[OURS]]
    return all(
        [
            verdict("false reds", reds(well + well_coarse, OURS), 0),
            verdict("visible faults that are missed", len(visible) - reds(visible, OURS), 0),
            verdict("faults that the fixed default catches and that turn green", len(lost), 0),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 0))
