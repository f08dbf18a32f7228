"""What the benchmarks share: timing whole commands in turn, and printing a figure beside its target."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import suiterun

HERE = Path(__file__).parent
RIG = HERE.parent / "tests" / "rig"
SUITERUN = [sys.executable, "-m", "suiterun"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
compileall.compile_dir(Path(suiterun.__file__).parent, quiet=1)  # As an installed package is.


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def measure(command, statuses=(0,), weigh=False, **options):
    """With `weigh`, also the peak resident size of the process itself, without its workers."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log, **options)
        while weigh and process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.02)
        process.wait()
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode not in statuses:
        sys.exit(f"{command} exited with {process.returncode}:\n{output[-3000:]}")
    return Measured(seconds, peak, output)


def peak_of_all(command):
    """The most that a command and its workers hold at one time. Pages that they share count once."""
    process, peak = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(own.memory_full_info().pss for own in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return peak


def in_turn(rounds, **contenders):
    """The median seconds of each."""
    return {name: statistics.median(taken) for name, taken in every_round(rounds, **contenders).items()}


def every_round(rounds, **contenders):
    """The seconds of each in each round. They alternate, after one round that only warms the disk's cache."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            times[name].append(run().seconds)
    for name, taken in times.items():
        del taken[0]
        print(f"  {name}: median {statistics.median(taken):.2f} s ({min(taken):.2f} to {max(taken):.2f})")
    return times


def ratio(ours, theirs):
    """Round by round, since the machine's speed drifts by more than the difference that is sought."""
    return statistics.median(own / other for own, other in zip(ours, theirs, strict=True))


def source_at(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=HERE.parent, capture_output=True, check=True).stdout
    (folder / "then").mkdir(exist_ok=True)
    subprocess.run(["tar", "x"], cwd=folder / "then", input=archive, check=True)
    compileall.compile_dir(folder / "then/src", quiet=1)
    return folder / "then/src"


def verdict(what, value, most=None, least=None):
    met = value <= most if least is None else value >= least
    bound = f"at most {most}" if least is None else f"at least {least}"
    print(f"{what}: {value:.3g} (target: {bound}) {'met' if met else 'MISSED'}")
    return met


def suite(folder, name, targets=None, triage=False, **model):
    """Writes a suite of one entry, and returns the command that runs it."""
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps({"targets": targets or {}, "models": {name: model}}))
    flags = [] if triage else ["--no-triage"]
    return [*SUITERUN, path, *flags, "--out", folder / name, "--cache-dir", folder / "cache"]


def text_model(folder, graph, name="model.onnxtxt"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    return name


def jobs_in(folder):
    return json.loads((folder / "results.json").read_bytes())["jobs"]


def with_rig(gpus=0):
    """The environment in which the tests' backend exists, on declared GPUs."""
    return os.environ | {"PYTHONPATH": str(RIG), "PATH": f"{RIG}:{os.environ['PATH']}", "RIG_GPUS": str(gpus)}


def run_chosen(*benchmarks):
    met = []
    for benchmark in benchmarks:
        if benchmark.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                met += benchmark(Path(scratch))
    sys.exit(not all(met))
