"""Upgrades between real releases of ONNX Runtime. Each benchmark installs them afresh."""

import json
import os
import subprocess

from measuring import SUITERUN, measure, run_chosen, text_model, verdict

# The first is wrong from 1.23.0 on. The second is wrong up to 1.28, and right in 1.30.
MODELS = {
    "matmul": """turned (float16[4,2] x) => (float16[2] y) <float16[4] v = {15360, 16384, 16896, 17408}> {
        r = Relu (x)
        t = Transpose <perm = [1, 0]> (r)
        m = MatMul (t, v)
        y = Relu (m)
    }""",
    "gemm": """unturned (float[3,3] x, float[3,2] w) => (float[3,2] y) {
        t = Transpose <perm = [0, 1]> (x)
        y = Gemm (t, w)
    }""",
}


def _suite(folder, old, new, models=None):
    os.environ["UV_CACHE_DIR"] = str(folder / "uv")
    models = models or {
        name: {"path": str(text_model(folder, graph, f"{name}.onnxtxt"))} for name, graph in MODELS.items()
    }
    targets = {
        "old": {"provider": "cpu", "packages": [f"onnxruntime=={old}"]},
        "new": {"provider": "cpu", "packages": [f"onnxruntime=={new}"], "against": "old"},
    }
    (folder / "suite.yaml").write_text(json.dumps({"targets": targets, "models": models}))
    return [folder / "suite.yaml", "--cache-dir", folder / "cache"]


def _upgrade(folder, *suite):
    run = measure([*SUITERUN, *_suite(folder, *suite), "--out", folder / "out"], statuses=(0, 1))
    results = json.loads((folder / "out/results.json").read_bytes())
    red = [job for job in results["jobs"] if job["status"] in ("failed", "error")]
    counts = {change: len(results["comparison"][change]) for change in ("regressed", "fixed")}
    print(f"  {suite[0]} to {suite[1]}: {counts}, {len(red)} red, in {run.seconds:.0f} s")
    return results, red


def gate(folder):
    yield verdict("red jobs from 1.28 to 1.30", len(_upgrade(folder, "1.28.0", "1.30.0")[1]), most=0)
    _, red = _upgrade(folder, "1.22.0", "1.30.0")
    named = [job["triage"]["settings"].get("optimizer") for job in red]
    yield verdict(
        "from 1.22 to 1.30, one job is red, with its optimizer", int(named == ["MatmulTransposeFusion"]), least=1
    )


def bisect(folder):
    ends = ["--package", "onnxruntime", "--good", "1.18.0", "--bad", "1.32.0"]
    command = [*SUITERUN, "bisect", *_suite(folder, "1.22.0", "1.30.0"), "-k", "matmul::*", *ends]
    seconds = measure(command).seconds
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
    yield verdict(f"seconds to find {found} among the releases from 1.18 to 1.32", seconds, most=180)


def cases(folder):
    results, red = _upgrade(folder, "1.30.0", "1.32.0", {"node": {"path": "onnx://node", "timeout": 60}})
    print(f"  {sum(job['status'] == 'xfailed' and job['target'] == 'new' for job in results['jobs'])} fail on both")
    yield verdict("red jobs that have not regressed", len(red) - len(results["comparison"]["regressed"]), most=0)


run_chosen(gate, bisect, cases)
