"""A GPU's memory, and a GPU in exclusive mode. The GPUs and their drivers are stand-ins."""

import os

import numpy as np
import pytest
from support import DENSE

from suiterun.backends import gpu_memory

pytestmark = pytest.mark.xdist_group("nvidia")


@pytest.mark.whole_run
def test_stable_sees_a_leak_on_the_gpu_or_says_that_it_cannot(project, nvidia_libraries):
    def target(leak, listing):
        return f"{{backend: rig, vendor: nvidia, options: {{gpu_leak: {leak}}}, env: {{RIG_NVML_PIDS: {listing}}}}}"

    project.gpus(1)
    project.env["LD_LIBRARY_PATH"] = str(nvidia_libraries / "cuda")
    project.model("dense.onnx", DENSE)
    project.suite(f"""
        targets: {{healthy: {target(0, 0)}, leaks: {target(1 << 24, 0)}, contained: {target(1 << 24, 1)}, blind: {target(1 << 24, 2)}}}
        models: {{m: {{path: dense.onnx, dims: {{batch: 1}}, stable: {{runs: 6}}, invariants: false}}}}
    """)
    healthy, leaks, contained, blind = project.run().jobs.values()
    assert (healthy["status"], healthy.get("warnings")) == ("passed", None)
    for job in (leaks, contained):
        assert job["cause"] == "unstable" and "memory on the GPU has grown by 128.0 MiB" in job["message"]
    assert blind["status"] == "passed" and "did not watch the GPU's memory" in blind["warnings"][0]


def test_amds_memory_is_this_processs_over_all_its_gpus(project, monkeypatch):
    monkeypatch.setenv("SUITERUN_GPU_VENDOR", "amd")
    assert gpu_memory.held_bytes(project.path) is None
    for process, gpu, held in ((os.getpid(), 7, 100), (os.getpid(), 8, 20), (os.getpid() + 1, 7, 4000)):
        project.write(f"sys/class/kfd/kfd/proc/{process}/vram_{gpu}", f"{held}\n")
    assert gpu_memory.held_bytes(project.path) == 120


@pytest.mark.whole_run
def test_workers_take_turns_on_an_exclusive_gpu(project):
    keys = "backend: rig, vendor: nvidia, jobs_per_device: 2, options: {exclusive: gpu"
    project.gpus(1)
    project.model("dense.onnx", DENSE)
    np.save(project.path / "rows.npy", np.arange(12, dtype=np.float32).reshape(4, 3))
    project.suite(f"""
        targets: {{a: {{{keys}}}}}, b: {{{keys}, sleep: 0}}}}}}
        defaults: {{path: dense.onnx, targets: [a], invariants: false}}
        models:
          timed: {{dims: {{batch: 2}}, benchmark: {{runs: 8, against: b}}}}
          live: {{reference: b, samples: {{file: rows.npy, batch: 2}}}}
    """)
    assert "may be in exclusive mode" in project.run("-k", "live*").only["message"]
    project.env["RIG_MODE"] = "Exclusive_Process"
    assert project.run().green().jobs["timed::a::batch=2::latency"]["benchmark"]["slowdown"]
