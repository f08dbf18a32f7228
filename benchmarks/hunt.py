"""What random models find, and whether it is real. Usage: hunt.py [NAME...]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import yaml
from measuring import HERE, SUITERUN, jobs_in, measure, run_chosen, source_at, verdict
from onnx.reference import ReferenceEvaluator

HUNT = HERE.parent / "suites/hunt.yaml"
EARLIER = "afe5252"
NOT_ABOUT_THE_TARGET = ("reference", "input")
SERIOUS = ("mismatch", "crash")


def making(folder):
    (folder / "random.yaml").write_text("models: {m: {path: 'random://1000'}}")
    made = measure([*SUITERUN, "list", folder / "random.yaml", "--cache-dir", folder / "cache"])
    yield verdict("seconds to make, check and plan 1,000 models", made.seconds, 10)


def without_its_bugs(suite):
    keys = yaml.safe_load(suite.read_text())
    return keys | {"known_failures": [entry for entry in keys["known_failures"] if not isinstance(entry, str)]}


def rate(folder):
    """An earlier release's hunt, with triage and an empty cache. Each side makes its own models."""
    sources, rates = {"then": source_at(EARLIER, folder), "now": HERE.parent / "src"}, {}
    keys = without_its_bugs(folder / "then/suites/hunt.yaml")
    (folder / "hunt.yaml").write_text(json.dumps(keys))
    for name, source in sources.items():
        command = [
            *SUITERUN,
            folder / "hunt.yaml",
            "--out",
            folder / f"{name}-out",
            "--cache-dir",
            folder / f"{name}-cache",
        ]
        seconds = measure(command, statuses=(1,), env=os.environ | {"PYTHONPATH": str(source)}).seconds
        jobs = len(jobs_in(folder / f"{name}-out"))
        print(f"  {name}: {jobs:,} jobs in {seconds:.0f} s")
        rates[name] = jobs / seconds
    yield verdict(f"jobs a second, over those of {EARLIER}", rates["now"] / rates["then"], least=2)


def finding(folder):
    """The hunt without its list of bugs, with an empty cache."""
    (folder / "hunt.yaml").write_text(json.dumps(without_its_bugs(HUNT)))
    out = folder / "out"
    run = measure([*SUITERUN, folder / "hunt.yaml", "--out", out, "--cache-dir", folder / "cache"], statuses=(1,))
    yield verdict("minutes, triage included", run.seconds / 60, 15)
    on_cpu = [job["cause"] not in NOT_ABOUT_THE_TARGET for job in jobs_in(out) if job["target"] == "cpu"]
    yield verdict("share with a verdict about cpu", sum(on_cpu) / len(on_cpu), least=0.95)

    bugs = json.loads((out / "results.json").read_bytes())["bugs"]
    reproducers = list(out.glob("repro/*/model.onnx"))
    invalid = sum(not is_valid(path) for path in reproducers)
    yield verdict(f"of {len(reproducers)} reproducers, those that ONNX's full check refuses", invalid, 0)
    serious = [bug for bug in bugs if bug["target"] != "cpu" and bug["cause"] in SERIOUS]
    real = []
    for bug in serious:
        repro = out / bug["repro"]
        fails, by_onnx = script_fails(repro), onnx_agrees(repro)
        print(f"  {bug['target']} {bug['cause']} {'+'.join(bug['ops'])}: script fails {fails}, onnx agrees {by_onnx}")
        real += [bug] * (fails and by_onnx)
    print(f"  {len(bugs)} bugs, of which {len(serious)} are a mismatch or a crash on another target than cpu")
    yield verdict("those that their script and ONNX's evaluator confirm", len(real), least=8)
    yield verdict("those in MIGraphX", sum(bug["target"] == "migraphx-ref" for bug in real), least=4)


def green(folder):
    run = measure([*SUITERUN, HUNT, "--out", folder / "out", "--cache-dir", folder / "cache"], statuses=(0, 1))
    print(f"  {run.seconds:.0f} s")
    red = [job for job in jobs_in(folder / "out") if job["status"] in ("failed", "error")]
    yield verdict("red jobs with the list of bugs", len(red), 0)


def is_valid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def script_fails(repro):
    script = repro / "reproduce.py"
    with tempfile.TemporaryFile() as log:
        return script.exists() and subprocess.run([sys.executable, script], stdout=log, stderr=log).returncode != 0


def onnx_agrees(repro: Path):
    """Whether the evaluator that ONNX ships beside its specification gives the expected outputs."""
    model = onnx.load(repro / "model.onnx")

    def stored(kind, values):
        files = (repro / f"test_data_set_0/{kind}_{place}.pb" for place in range(len(values)))
        tensors = (onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files)
        return {value.name: tensor for value, tensor in zip(values, tensors, strict=True)}

    try:
        got = ReferenceEvaluator(model).run(None, stored("input", model.graph.input))
    except Exception:  # It has faults of its own.
        return False
    pairs = zip(got, stored("output", model.graph.output).values(), strict=True)
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, 1e-4) for ours, theirs in pairs)


if __name__ == "__main__":
    run_chosen(making, rate, finding, green)
