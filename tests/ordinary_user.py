"""Makes the tests see what an ordinary user would, whatever machine and account they run on."""

import ctypes
import os
import sys

# Each of these hides a fault where it is set: Xet's layout, buffered output, telemetry, a cluster's token.
_HIDING = ("HF_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "RAY_AUTH", "JENKINS_")
_DROP_FROM_BOUNDING_SET = 24
_DAC_OVERRIDE, _DAC_READ_SEARCH, _FOWNER = 1, 2, 3


def users_variables(home):
    """The environment for a command, with nothing of the account's own home folder or settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith((*_HIDING, "XDG_"))}
    kept.pop("CI", None)
    return kept | {"HOME": str(home)}


def hub_variables():
    """The machine's own way to the real hub, and to what it has downloaded from there."""
    from huggingface_hub import constants

    own = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
    return own | {"HF_HOME": constants.HF_HOME}


def make_permissions_hold():
    """Root may read and change any file. Every process that is started after this call may not."""
    if sys.platform == "linux" and os.geteuid() == 0:
        for capability in (_DAC_OVERRIDE, _DAC_READ_SEARCH, _FOWNER):
            ctypes.CDLL(None).prctl(_DROP_FROM_BOUNDING_SET, capability, 0, 0, 0)
