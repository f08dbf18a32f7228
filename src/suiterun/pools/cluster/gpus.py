"""On a node: which GPUs Ray has given this task, and whether they are the kind that its target needs."""

import os
from contextlib import closing, suppress
from dataclasses import replace

import ray
from ray._private.accelerators import get_accelerator_manager_for_resource

from suiterun.storage.cache import Cache
from suiterun.suite.targets import Target
from suiterun.workers import devices
from suiterun.workers.faults import Fault
from suiterun.workers.slot import WorkerSlot

_VENDORS = {"CUDA_VISIBLE_DEVICES": "nvidia", "HIP_VISIBLE_DEVICES": "amd"}


def given_ids() -> list[str]:
    """Ray's names for them."""
    return list(ray.get_runtime_context().get_accelerator_ids()["GPU"])


def given_devices(target: Target) -> list[devices.Device]:
    """In the same order. Ray has set the variable that leaves this task its GPUs, so discovery finds just those."""
    return devices.devices_for(replace(target, devices=None))


def require_counted_vendor(target: Target, cache: Cache) -> None:
    """Raises NoDevice on a node of two vendors where Ray hands out the other's GPUs.

    Nothing would then keep this target's batches apart, and all would run on its first GPU.
    """
    variable = get_accelerator_manager_for_resource("GPU").get_visible_accelerator_ids_env_var()
    counted = _VENDORS.get(variable)
    variables = {name: value for name, value in os.environ.items() if name != variable}
    if counted == "nvidia" and not _has_gpus("nvidia", variables):
        return  # Ray takes declared GPUs for NVIDIA's, and AMD's obey that variable too.
    if target.vendor in ("any", counted):
        return
    devices.visible(target.vendor, variables | target.env)
    with closing(WorkerSlot(cache)) as slot:
        try:
            slot.worker(target)
        except Fault as fault:
            if fault.lacks == "runtime":  # As for a processor's own graphics, which nobody means to test.
                raise devices.NoDevice(fault.message) from None
    raise devices.NoDevice(
        f"the node has GPUs of two vendors, and Ray hands out only those that {variable} chooses; "
        "start a node for each vendor, in a container that has only its GPUs",
        broken=True,
    )


def _has_gpus(vendor: str, variables: dict[str, str]) -> bool:
    with suppress(devices.NoDevice):
        return bool(devices.visible(vendor, variables))
    return False
