"""A folder of models and suites, and the real command run inside it."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import psutil
import pytest
from lxml import etree
from ordinary_user import users_variables

from suiterun.errors import SuiteError
from suiterun.plan.jobs import Selection
from suiterun.plan.planner import make_plan
from suiterun.storage.cache import Cache
from suiterun.suite.loader import load_suite

ROOT = Path(__file__).parent.parent
RIG = ROOT / "tests" / "rig"
XSD = ROOT.parent / "shared" / "junit-10.xsd"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# For the property tests in which each seed costs many runs of the command.
WHOLE_RUN_SEEDS = range(int(os.environ.get("SUITERUN_TEST_SEEDS", "1")))

DENSE = """dense (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {0.5, -1, 2, 0.25, -0.75, 1.5}> {
    [product] p = MatMul (x, w)
    [squash] y = Tanh (p)
}"""
ALTERED = DENSE.replace("0.25", "0.3")
NEGATE = "negate (float[n] x) => (float[n] y) { y = Neg (x) }"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "4d" * 32 + "\nsize 24\n"
# Real faults of ONNX Runtime. This one dies of SIGFPE where `a` is the least int64 and `b` is -1.
DIVIDE = "divide (int64[n] a, int64[n] b) => (int64[n] q) { q = Div (a, b) }"
DIVIDE_CRASHES_AT_2 = "{a: {fill: -9223372036854775808}, b: {fill: '1 - 2 * (n == 2)'}}"
CRASH_IN_LOAD = "folded () => (int32 q) <int32 a = {-2147483648}, int32 b = {-1}> { q = Div (a, b) }"
ENDLESS = """endless (bool spin, float[n] x) => (float[n] y) {
    y = Loop ("", spin, x) <body = turn (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
        on = Identity (go)
        b = Sin (a)
    }>
}"""
AWKWARD = {
    "initializer-output": "g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, 2}> { y = Add (x, w) }",
    "overridable": "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add (x, w) }",
    "no-inputs": "g () => (float[2] y) <float[2] c = {1, 2}> { d = Exp (c)\n y = Neg (d) }",
    "shape-cast": "g (float[n, 3] x) => (float[2] y) { s = Shape (x)\n y = Cast <to = 1> (s) }",
    "empty": "g (float[0, 3] x) => (float[0, 3] y) { y = Relu (x) }",
    "colon": 'g (float[n] "Input:0") => (float[n] "Output:0") { "Output:0" = Neg ("Input:0") }',
    "unknown-rank": "g (float[] x) => (float[] y) { y = Neg (x) }",
    "repeated-names": """g (bool c, float[2] start, float[n, 2] rows) => (float[2] y, float[n, 2] sums) {
        total, sums = Scan <num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (float[2] t, float[2] u) {
            t = Add (a, r)
            u = Neg (t)
        }> (start, rows)
        y = If (c) <
            then_branch = one () => (float[2] t) { t = Abs (total) },
            else_branch = other () => (float[2] t) { t = Neg (total) }
        >
    }""",
}
SPINNING = "{path: endless.onnx, reference: none, inputs: {spin: {fill: 1}}"


def with_weights(graph=DENSE, location="weights/w.bin"):
    """The model with its initializers outside it, and their bytes."""
    model = parse(graph)
    [tensor] = model.graph.initializer
    content = onnx.numpy_helper.to_array(tensor).tobytes()
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return model, content


def tensor_bytes(values, name=""):
    return onnx.numpy_helper.from_array(np.array(values, np.float32), name).SerializeToString()


def model_text(graph, opset=17, ir=8):
    return f'<ir_version: {ir}, opset_import: ["" : {opset}]>\n{graph}'


def parse(graph, opset=17, ir=8):
    return onnx.parser.parse_model(model_text(graph, opset, ir))


def need(present, reason):
    """Skips on a machine that lacks something, except where everything is meant to be installed."""
    if not present:
        (pytest.fail if os.environ.get("SUITERUN_TEST_NO_SKIPS") else pytest.skip)(reason)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def check_junit(path):
    tree = etree.parse(path)
    if XSD.exists():
        etree.XMLSchema(etree.parse(XSD)).assertValid(tree)
    return tree


class Outcome:
    def __init__(self, done, folder):
        self.status, self.out, self.folder = done.returncode, done.stdout + done.stderr, folder
        self.stdout = done.stdout
        assert "Traceback" not in self.out and "internal error" not in self.out, self.out
        self.results, self.jobs, self.invariants = None, {}, {}
        if folder and (folder / "results.json").exists():
            self.results = json.loads((folder / "results.json").read_bytes())
            self.jobs = {job["id"]: job for job in self.results["jobs"]}
            assert len(self.jobs) == len(self.results["jobs"]), "a job is reported twice"
            # Nearly every model has this job, and few tests are about it.
            self.invariants = {name: self.jobs.pop(name) for name in list(self.jobs) if name.endswith("::invariants")}
            sample = self.results | {"jobs": self.results["jobs"][:30], "models": {}}
            jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/results.schema.json").read_bytes())).validate(
                sample
            )
        self.junit = check_junit(folder / "junit.xml") if folder and (folder / "junit.xml").exists() else None

    @property
    def causes(self):
        return {name: job["cause"] for name, job in self.jobs.items()}

    @property
    def only(self):
        [job] = self.jobs.values()
        return job

    def of(self, model):
        return [job for job in self.jobs.values() if job["model"] == model]

    def green(self):
        assert self.status == 0, self.out
        return self


class Project:
    def __init__(self, path, may_run=True):
        self.path, self.may_run = path, may_run
        self.home = path.with_name(f"{path.name}-home")
        self.home.mkdir(exist_ok=True)
        self.env = users_variables(self.home) | {"SUITERUN_CACHE_DIR": str(path / "cache"), "PYTHONPATH": str(RIG)}
        self.env["SUITERUN_TEST_OWNER"] = str(path)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return file

    def negation(self, folder, error=0.0, data="test_data_set_0"):
        """A test folder whose stored output is off by `error`."""
        self.model(f"{folder}/model.onnx", NEGATE)
        self.write(f"{folder}/{data}/input_0.pb", tensor_bytes([1, 2]))
        return self.write(f"{folder}/{data}/output_0.pb", tensor_bytes([-1, -2 + error]))

    def model(self, name, graph, **versions):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((parse(graph, **versions) if isinstance(graph, str) else graph).SerializeToString())
        return file

    def healthy_and_faulty_models(self):
        graphs = {"dense": DENSE, "altered": ALTERED, "divide": DIVIDE, "folded": CRASH_IN_LOAD, "endless": ENDLESS}
        for name, graph in graphs.items():
            self.model(f"{name}.onnx", graph)

    def suite(self, text):
        return self.write("suite.yaml", text)

    def gpus(self, number):
        self.env |= {"PATH": f"{RIG}:{self.env['PATH']}", "RIG_GPUS": str(number)}
        self.env.pop("CUDA_VISIBLE_DEVICES", None)

    def start(self, *arguments, **options):
        assert self.may_run, "a test that starts the command must be marked `whole_run`"
        command = [sys.executable, "-m", "suiterun", *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(command, cwd=self.path, env=self.env, text=True, **options)

    def finish(self, process, folder="reports/suite"):
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
        done = subprocess.CompletedProcess(process.args, process.returncode, out or "", err or "")
        return Outcome(done, folder and self.path / folder)

    def command(self, *arguments, folder=None):
        return self.finish(self.start(*arguments), folder)

    def run(self, *flags, triage=False, folder="reports/suite"):
        return self.command("suite.yaml", *flags, *([] if triage else ["--no-triage"]), folder=folder)

    def plan(self, text=None, **selection):
        path = self.suite(text) if text else self.path / "suite.yaml"
        with Cache(self.path / "cache") as cache:
            return make_plan(load_suite(str(path)), Selection(**selection), cache)

    def ids(self, text=None, **selection):
        """The planned jobs, without those of the invariants."""
        return [job for job in self.plan(text, **selection).job_ids() if not job.endswith("::invariants")]

    def problems(self, text=None, **selection):
        with pytest.raises(SuiteError) as raised:
            self.plan(text, **selection)
        return [(problem.place.line, problem.text) for problem in raised.value.problems]

    def diary(self, *events):
        file = self.path / "diary"
        entries = map(json.loads, file.read_text().splitlines()) if file.exists() else []
        return [entry for entry in entries if entry["event"] in events]

    def journalled(self):
        file = self.path / "reports/suite/journal.jsonl"
        return file.read_bytes().count(b"\n") - 1 if file.exists() else 0

    def survivors(self):
        """The workers that are still there once any that were killed have had time to go."""
        deadline = time.monotonic() + 10
        while (found := self.workers()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return found

    def workers(self):
        """Every live worker that a run in this folder started, whoever its parent is by now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                worker = any(word.endswith("boot.py") for word in process.cmdline())
                if worker and process.environ().get("SUITERUN_TEST_OWNER") == str(self.path):
                    found.append(process)
        return found
