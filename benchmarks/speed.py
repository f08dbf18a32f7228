"""suiterun's whole command against its rivals. Usage: speed.py [NAME...]"""

import functools
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download
from measuring import HERE, SUITERUN, in_turn, measure, peak_of_all, run_chosen, suite, text_model, verdict

from suiterun.models.sources.onnx_cases import exported_cases
from suiterun.storage.cache import Cache


def cases(folder):
    with Cache(folder / "exported") as cache:
        root = exported_cases(cache)
    command = suite(folder, "cases", path=str(root))
    times = in_turn(
        9,
        loop=lambda: measure([sys.executable, HERE / "rivals/plain_loop.py", root]),
        suiterun=lambda: measure(command, statuses=(1,)),
    )
    yield verdict("ONNX's cases, suiterun over the plain loop", times["suiterun"] / times["loop"], 1.1)


def minilm_sweep(folder):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    dims = {"batch_size": [1, 3, 8], "sequence_length": [1, 17, 64, 128, 256, 512]}
    return model, suite(folder, "minilm", path=model, dims=dims)


def minilm(folder):
    model, command = minilm_sweep(folder)

    def cold():
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return measure(command)

    rival = [sys.executable, HERE / "rivals/polygraphy_sweep.py", model]
    times = in_turn(5, polygraphy=lambda: measure(rival), cold=cold, warm=lambda: measure(command))
    yield verdict("MiniLM with an empty cache, over Polygraphy", times["cold"] / times["polygraphy"], 1.1)
    yield verdict("MiniLM on the second night, over Polygraphy", times["warm"] / times["polygraphy"], 0.7)


def measuring(folder):
    """What `measured` adds to a run with an empty cache, against a run of the reference alone."""
    model, _ = minilm_sweep(folder)
    keys = {"path": model, "dims": {"batch_size": [1, 8], "sequence_length": [1, 17, 128, 256]}}
    commands = {
        "reference": suite(folder, "reference", {"cpu-unoptimized": {}}, reference="none", **keys),
        "default": suite(folder, "default", **keys),
        "measured": suite(folder, "measured", tolerance="measured", **keys),
    }

    def cold(command):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return measure(command)

    contenders = {name: functools.partial(cold, command) for name, command in commands.items()}
    times = in_turn(5, **contenders, warm=lambda: measure(commands["measured"]))
    yield verdict(
        "measuring MiniLM, over its reference", (times["measured"] - times["default"]) / times["reference"], 6
    )


def measuring_memory(folder):
    """The peak of all processes together, with 1 GiB of external weights."""
    layers = " ".join(f"h{n + 1} = MatMul (h{n}, w{n})" for n in range(16))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[1, 4096] h0) => (float[1, 4096] h16) {{ {layers} }}'
    )
    weights = np.random.default_rng(0).standard_normal((4096, 4096), np.float32) / 64
    model.graph.initializer.extend(onnx.numpy_helper.from_array(weights, f"w{n}") for n in range(16))
    onnx.save(model, folder / "large.onnx", save_as_external_data=True, location="large.weights")
    peaks = {
        name: peak_of_all([*suite(folder, name, path="large.onnx", tolerance=tolerance, repeats=2), "-j1"])
        for name, tolerance in (("default", {}), ("measured", "measured"))
    }
    yield verdict("further copies of the weights while measuring", (peaks["measured"] - peaks["default"]) / 2**30, 1.1)


def sweep_of(folder, thousands, **keys):
    graph = "g (float[a] x, float[b] y, float[c] z) => (float[T] all) { all = Concat <axis = 0> (x, y, z) }"
    sizes = {name: {"min": 1, "max": most} for name, most in (("a", 50), ("b", 20), ("c", thousands))}
    return suite(folder, f"j{thousands}", path=text_model(folder, graph), dims=sizes, sweep={"points": "all"}, **keys)


def jobs(folder):
    found = {}
    for thousands in (10, 100):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        found[thousands] = measure(sweep_of(folder, thousands), weigh=True)
        print(f"  {thousands},000 jobs: {found[thousands].seconds:.1f} s")
    yield verdict("100,000 jobs over 10,000", found[100].seconds / found[10].seconds, 12)
    yield verdict("the parent's GiB at 100,000 jobs", found[100].peak_bytes / 2**30, 1)
    yield verdict(
        "the largest page's MB", max(page.stat().st_size for page in (folder / "j100").rglob("*.html")) / 1e6, 2
    )


def stopping(folder):
    """SIGTERM in a run of 100,000 jobs, when few of them are done and when most are."""
    command = sweep_of(folder, 100, reference="none")
    for done in (1000, 95_000):
        journal = folder / "j100/journal.jsonl"
        process = subprocess.Popen([*map(str, command), "--resume"], stdout=subprocess.DEVNULL)
        while not journal.exists() or journal.read_bytes().count(b"\n") < done:
            time.sleep(0.5)
        start = time.perf_counter()
        process.terminate()
        assert process.wait() == 143
        yield verdict(f"seconds from SIGTERM to the reports, {done:,} jobs done", time.perf_counter() - start, 5)


def memory(folder):
    model = text_model(folder, "g (float[16384, 1] x, float[1, 16384] y) => (float[16384, 16384] z) { z = Add (x, y) }")
    found = measure(suite(folder, "large", path=model), weigh=True)
    print(f"  an output of 1 GiB: {found.seconds:.1f} s")
    yield verdict("the parent's GiB with an output of 1 GiB", found.peak_bytes / 2**30, 3)


def help(_):
    yield verdict("seconds for --help", in_turn(9, help=lambda: measure([*SUITERUN, "--help"]))["help"], 0.2)


if __name__ == "__main__":
    run_chosen(cases, minilm, measuring, measuring_memory, jobs, stopping, memory, help)
