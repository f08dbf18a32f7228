"""Runs a command in a network of its own, so that Ray can contact nothing outside it."""

import os
import subprocess

# With process ids of its own too, whatever it leaves running ends with it.
_NAMESPACES = [
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
    *(["--map-root-user"] if os.geteuid() else []),
]
ISOLATED = ["unshare", *_NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"', "sh"]
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
}


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
