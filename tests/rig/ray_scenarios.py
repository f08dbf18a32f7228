"""Starts a head and two nodes, runs suiterun on them in several ways, and prints what came of each.

It runs inside namespaces of its own. The suite's folder is mounted over after the nodes have started in a
mount namespace that lacks it, so they really cannot read it.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

work = Path.cwd()
hidden = work / "suite-folder"
os.environ["SUITERUN_CACHE_DIR"] = str(work / "node-cache")
subprocess.run(["mount", "-t", "tmpfs", "none", hidden], check=True)
cluster = Cluster(
    initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, "object_store_memory": 2**28}
)


def add_node(gpus=1, **variables):
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        return cluster.add_node(num_cpus=1, num_gpus=gpus, object_store_memory=2**28)
    finally:
        os.environ.clear()
        os.environ.update(before)


def start(name, *arguments):
    reveal = ["unshare", "--mount", "sh", "-c", f'umount "{hidden}" && exec "$@"', "sh"]
    command = [
        sys.executable,
        "-m",
        "suiterun",
        *arguments,
        "--ray",
        cluster.address,
        "--out",
        name,
        "--cache-dir",
        "cache",
    ]
    return subprocess.Popen([*reveal, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(name, process):
    output = process.communicate(timeout=240)[0]
    (work / f"{name}.json").write_text(json.dumps({"status": process.returncode, "output": output}))


def wait_for_runs(number):
    deadline, diary = time.monotonic() + 120, work / "diary"
    while not diary.exists() or diary.read_text().count('"start"') < number:
        assert time.monotonic() < deadline, "the batches never started"
        time.sleep(0.05)
    diary.unlink()


try:
    nodes = [add_node(), add_node()]
    assert not any(hidden.iterdir())
    finish("whole", start("whole", "suite-folder/suite.yaml", "--profile"))

    process, deadline = start("streamed", "suite-folder/stuck.yaml"), time.monotonic() + 120
    while not (journal := work / "streamed/journal.jsonl").exists() or journal.read_bytes().count(b"\n") < 2:
        assert time.monotonic() < deadline, "no result came"
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    finish("streamed", process)

    process = start("resumed", "suite-folder/slow.yaml")
    wait_for_runs(5)
    process.send_signal(signal.SIGINT)
    finish("interrupted", process)
    (work / "interrupted").mkdir()
    (work / "interrupted/results.json").write_bytes((work / "resumed/results.json").read_bytes())
    finish("resumed", start("resumed", "suite-folder/slow.yaml", "--resume"))

    (work / "diary").unlink()
    process = start("shrunk", "suite-folder/slow.yaml")
    wait_for_runs(2)
    cluster.remove_node(nodes[1], allow_graceful=False)
    finish("shrunk", process)

    cluster.remove_node(nodes[0])
    add_node(PYTHONPATH=str(work / "older"))
    add_node(gpus=3, RIG_GPUS="3")
    add_node(PYTHONPATH=f"{work / 'sees-amd'}:{os.environ['PYTHONPATH']}")
    finish("ailing", start("ailing", "suite-folder/ailing.yaml", "--no-triage"))
finally:
    cluster.shutdown()
