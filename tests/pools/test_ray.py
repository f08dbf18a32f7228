"""A real Ray cluster of a head and two nodes, in a network namespace of its own. Its GPUs are declared."""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from isolated import ISOLATED, QUIET_RAY, can_isolate
from PIL import Image
from release_models import language, vision
from support import ALTERED, DENSE, DIVIDE, DIVIDE_CRASHES_AT_2, ENDLESS, RIG, ROOT, Outcome, Project, need, parse

from suiterun.pools.cluster.bundling import Waiting
from suiterun.pools.cluster.shipping import Sender, unpack
from suiterun.pools.tasks import Task
from suiterun.storage.cache import Cache
from suiterun.storage.files import File
from suiterun.suite.targets import Target

pytestmark = pytest.mark.xdist_group("ray")
# Declares an AMD GPU to Ray, beside the NVIDIA one that the rig declares to suiterun.
SEES_AMD = """
    import sys
    import types

    smi = sys.modules["ray._private.thirdparty.pyamdsmi"] = types.ModuleType("pyamdsmi")
    smi.smi_initialize = smi.smi_shutdown = lambda: None
    smi.smi_get_device_count = lambda: 1
"""


def require_ray():
    need(find_spec("ray"), "the `ray` extra is not installed")
    need(can_isolate(), "Ray runs only in a network namespace, which needs `ip`, and root or user namespaces")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_ray()
    project = Project(tmp_path_factory.mktemp("ray"))
    project.gpus(1)
    for name, graph in {
        "dense": DENSE,
        "altered": ALTERED,
        "breaker": DENSE.replace("dense", "breaker"),
        "divide": DIVIDE,
        "vision": vision(),
        "language": language(),
    }.items():
        project.model(f"suite-folder/{name}.onnx", graph)
    project.write("suite-folder/labels.txt", "1\n2\n")
    for name in ("a/0.png", "b/0.png"):
        Image.new("RGB", (8, 8), (ord(name[0]), 0, 0)).save(project.write(f"suite-folder/photos/{name}", b""))
    weighted = parse("g (float[4] x) => (float[4] y) { y = Add (x, w) }")
    weighted.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(4, dtype=np.float32), "w"))
    onnx.save(weighted, project.path / "suite-folder/weighted.onnx", save_as_external_data=True, size_threshold=0)
    project.write(
        "suite-folder/suite.yaml",
        f"""
        targets: {{cpu: {{}}, gpu: {{backend: rig, vendor: nvidia}}, migraphx-gpu: {{optional: true}}}}
        models:
          stored: {{path: dense.onnx, data: recorded, dims: {{batch: [1, 2]}}}}
          weighted: {{path: weighted.onnx, targets: [cpu], benchmark: {{runs: 3}}}}
          measured: {{path: weighted.onnx, targets: [gpu], tolerance: measured}}
          wrong: {{path: altered.onnx, targets: [gpu], reference: {{path: dense.onnx}}}}
          sampled: {{path: vision.onnx, targets: [gpu], samples: {{images: photos, labels: labels.txt}}}}
          random: {{path: 'random://2', targets: [cpu], operators: [Relu, Neg]}}
          decoded: {{path: language.onnx, targets: [cpu], steps: 3}}
          crash: {{path: divide.onnx, targets: [cpu], reference: none, dims: {{n: [1, 2, 3]}}, inputs: {DIVIDE_CRASHES_AT_2}}}
    """,
    )
    project.write(
        "suite-folder/slow.yaml",
        f"""
        targets: {{gpu: {{backend: rig, vendor: nvidia, options: {{sleep: 1, diary: {project.path}/diary}}}}}}
        defaults: {{path: dense.onnx, dims: {{batch: 30000}}, invariants: false}}  # Outputs of this size stay on their node, and go with it.
        models: {{a: {{}}, b: {{}}, c: {{}}, d: {{}}, e: {{}}, f: {{}}, g: {{path: altered.onnx, dims: {{batch: 1}}, reference: {{path: dense.onnx}}}}}}
    """,
    )
    project.write(
        "suite-folder/ailing.yaml",
        f"""
        targets:
          a: {{backend: rig, vendor: nvidia, options: {{dead_devices: {project.path}/dead}}}}
          b: {{backend: rig, vendor: nvidia, jobs_per_device: 2, options: {{dead_devices: {project.path}/dying}}}}
        defaults: {{path: dense.onnx, targets: [a]}}
        models: {{one: {{}}, two: {{}}, timed: {{benchmark: {{runs: 3}}}}, breaker: {{path: breaker.onnx, targets: [b]}}}}
    """,
    )
    project.model("suite-folder/endless.onnx", ENDLESS)
    project.write(
        "suite-folder/stuck.yaml",
        """
        targets: {gpu: {backend: rig, vendor: nvidia}}
        models:
          m: {path: endless.onnx, dims: {n: [300000, 1]}, inputs: {spin: {fill: n == 1}}, reference: {path: at-once.onnx}}
    """,
    )
    project.model("suite-folder/at-once.onnx", "g (bool spin, float[n] x) => (float[n] y) { y = Identity (x) }")
    project.write("dead/0", "")
    (project.path / "dying").mkdir()
    project.write("sees-amd/sitecustomize.py", SEES_AMD)
    project.write("older/suiterun/__init__.py", '__version__ = "0.0.1"')
    project.command("record", "suite-folder/suite.yaml").green()
    local = project.command("suite-folder/suite.yaml", "--no-triage", folder="reports/suite")
    done = subprocess.run(
        [*ISOLATED, sys.executable, RIG / "ray_scenarios.py"],
        cwd=project.path,
        env=project.env | QUIET_RAY,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    assert not project.survivors()

    def outcome(name):
        if name == "local":
            return local
        ended = json.loads((project.path / f"{name}.json").read_text())
        return Outcome(subprocess.CompletedProcess([], ended["status"], ended["output"], ""), project.path / name)

    return outcome


@pytest.mark.whole_run
def test_the_verdicts_are_those_of_a_local_run_and_files_come_back(cluster):
    local, whole = cluster("local"), cluster("whole")
    assert whole.causes == local.causes and set(whole.causes.values()) == {None, "mismatch", "crash", "unavailable"}
    assert all(job["host"] for job in whole.jobs.values() if job["status"] != "skipped")
    assert whole.jobs["stored::gpu::test_data_set_0"]["device"] == "Rig GPU (GPU 0)"
    assert "no AMD GPU" in whole.jobs["stored::migraphx-gpu::test_data_set_0"]["message"]
    assert whole.jobs["measured::gpu::default"]["rounding"] == 0
    assert whole.jobs["wrong::gpu::batch=1"]["rounding"] == local.jobs["wrong::gpu::batch=1"]["rounding"] > 1
    found = whole.jobs["wrong::gpu::batch=1"]["triage"]
    assert found["node"] == "product" and (whole.folder / found["repro"] / "model.onnx").exists()
    assert whole.results["profiles"] and all(
        (whole.folder / item["trace"]).exists() for item in whole.results["profiles"]
    )


SLOW = [None] * 6 + ["mismatch"]


@pytest.mark.whole_run
def test_ctrl_c_writes_the_reports_and_resume_finishes(cluster):
    assert cluster("interrupted").status == 130 and {None, "cancelled"} <= set(cluster("interrupted").causes.values())
    assert list(cluster("resumed").causes.values()) == SLOW


@pytest.mark.whole_run
def test_results_arrive_while_their_batch_runs_and_the_driver_holds_no_reference_output(cluster):
    stopped = cluster("streamed")
    assert list(stopped.causes.values()) == [None, "cancelled"]
    sizes = {
        side: [file.stat().st_size for file in (stopped.folder.parent / side).rglob("*")]
        for side in ("cache", "node-cache")
    }
    assert max(sizes["cache"]) < 1 << 20 < max(sizes["node-cache"])


@pytest.mark.whole_run
def test_a_lost_nodes_jobs_run_elsewhere(cluster):
    assert list(cluster("shrunk").causes.values()) == SLOW


@pytest.mark.whole_run
def test_a_node_with_another_version_is_named(cluster):
    mixed = cluster("ailing")
    assert mixed.status == 1 and "it has suiterun 0.0.1" in mixed.out and set(mixed.causes.values()) == {None}


@pytest.mark.whole_run
def test_a_broken_gpu_is_retired_and_its_node_goes_on(cluster):
    """Of one node's three, the first is dead from the start, and another dies under a job."""
    ailing = cluster("ailing")
    assert ailing.status == 1 and set(ailing.causes.values()) == {None}, ailing.out
    retired = [error["message"] for error in ailing.results["errors"] if "was retired" in error["message"]]
    assert len(retired) == 2 and all("illegal memory access" in message for message in retired)
    assert [message.startswith("GPU 0 of node") for message in retired] == [True, False]
    assert "Rig GPU (GPU 0)" not in {job["device"] for job in ailing.jobs.values()}


@pytest.mark.whole_run
def test_a_node_of_two_vendors_is_refused_for_the_one_that_ray_does_not_count(cluster):
    refusals = [error for error in cluster("ailing").results["errors"] if "GPUs of two vendors" in error["message"]]
    assert sorted(error["name"].split()[0] for error in refusals) == ["a", "b"]


@pytest.mark.whole_run
def test_ray_local_and_a_target_that_no_node_can_serve(project):
    require_ray()
    project.gpus(0)
    project.model("dense.onnx", DENSE)
    project.suite("targets: {cpu: {}, migraphx-gpu: {}}\nmodels: {m: {path: dense.onnx}}")

    def run(address):
        command = [*ISOLATED, sys.executable, "-m", "suiterun", "suite.yaml", "--ray", address]
        done = subprocess.run(
            command, cwd=project.path, env=project.env | QUIET_RAY, capture_output=True, text=True, timeout=200
        )
        return Outcome(done, project.path / "reports/suite")

    assert list(run("local").causes.values()) == [None, "unavailable"]
    refused = run("127.0.0.1:1")
    assert refused.status == 2 and "cannot use the Ray cluster" in refused.out


@pytest.mark.whole_run
def test_the_manuals_own_commands_start_a_cluster_and_run_on_it(project):
    require_ray()
    project.gpus(0)
    project.model("dense.onnx", DENSE)
    project.suite("""
        targets: {cpu: {}, rig: {backend: rig, options: {blurts: run, token: "${TOKEN}"}}}
        models: {m: {path: dense.onnx}}
    """)
    page = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL))
    lines = [line.partition("#")[0].replace("HEAD", "127.0.0.1") for line in page.splitlines() if "local" not in line]
    [run], start = ([line for line in lines if line.startswith("suiterun") == wanted] for wanted in (True, False))
    # The nodes never have the variable, and the last run has another home folder, with no token in it.
    script = "\n".join(["set -e", *start, "export TOKEN=swordfish", "set +e", run, f"HOME=$PWD {run} --out refused"])
    variables = project.env | QUIET_RAY | {"PATH": f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"}
    with tempfile.TemporaryDirectory() as scratch:  # Its name must be short, for Ray's sockets.
        done = subprocess.run(
            [*ISOLATED, "sh", "-c", script],
            cwd=project.path,
            env=variables | {"RAY_TMPDIR": scratch},
            capture_output=True,
            text=True,
            timeout=400,
        )
    outcome = Outcome(done, project.path / "reports/suite")
    assert outcome.causes == {"m::cpu::batch=1": None, "m::rig::batch=1": "run"}, outcome.out
    assert "swordfish" not in (outcome.folder / "results.json").read_text().lower()
    assert done.returncode == 2 and "token" in done.stderr.rpartition("cannot use the Ray cluster")[2]


def test_a_file_travels_once_by_its_content(project):
    for folder in "ab":
        project.write(f"{folder}/model.onnx", "same")
        project.write(f"{folder}/weights/w.bin", "weights")
    files = [File(str(project.path / folder / "model.onnx"), ("weights/w.bin",)) for folder in "ab"]
    fetched = []
    with Cache(None) as ours, Cache(None) as theirs:
        for file in files:
            [arrived] = unpack(Sender(ours, bytes).pack([file]), theirs, lambda block: fetched.append(block) or block)
            assert Path(arrived.companion_paths()[0]).read_text() == "weights" and arrived.path != file.path
    assert fetched == [b"same", b"weights"]


@pytest.mark.whole_run
def test_nothing_else_imports_ray_or_a_runtime(project):
    project.model("dense.onnx", DENSE)
    project.suite("models: {m: {path: dense.onnx}}")
    code = "import sys; from suiterun.cli.dispatch import dispatch; print(dispatch(['suite.yaml']), {'ray', 'onnxruntime'} & {*sys.modules})"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.stdout.endswith("0 set()\n")


def test_short_tasks_leave_in_bundles_while_enough_are_left():
    waiting = Waiting()
    waiting.add(Task(Target(name="t", backend="b"), print, list, print, weight=number) for number in range(100))
    [first] = waiting.take("t", 2, True)
    waiting.note(first, 0.1)
    sizes = [len(waiting.take("t", 2, may_bundle)) for may_bundle in (True, False, True)]
    assert (first.weight, sizes) == (99, [20, 1, 19])
