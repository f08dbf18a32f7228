"""Runs a suiterun command on a new Ray cluster of a head and two nodes. Start it in a network namespace."""

import os
import subprocess
import sys

from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, num_gpus=4, object_store_memory=2**28)
    _, status, usage = os.wait4(subprocess.Popen([*sys.argv[1:], "--ray", cluster.address]).pid, 0)
    print("driver seconds:", usage.ru_utime + usage.ru_stime)
finally:
    cluster.shutdown()
sys.exit(os.waitstatus_to_exitcode(status))
