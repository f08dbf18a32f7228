"""Everything that is particular to a runtime, in a folder for each, and the public interface for plugins.

This package needs NumPy and the standard library alone: a target's own environment may have nothing else.
"""

from suiterun.backends.api import (
    Backend,
    CannotCarry,
    LoadRequest,
    NotInstalled,
    Runtime,
    Session,
    Signature,
    Unsupported,
)
from suiterun.backends.spec import Spec, TargetSettings, Workload
from suiterun.tensors.raw import RawTensor

__all__ = [
    "Backend",
    "CannotCarry",
    "LoadRequest",
    "NotInstalled",
    "RawTensor",
    "Runtime",
    "Session",
    "Signature",
    "Spec",
    "TargetSettings",
    "Unsupported",
    "Workload",
]
