"""Runs a job's model on other targets, beside the job's own worker, to check a mismatch."""

import time

from msgspec.structs import replace

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.plan.jobs import LoadSpec
from suiterun.suite.targets import Target
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_SECONDS_FOR_AN_OPINION = 30.0


def on_another(load: LoadSpec, target: Target) -> LoadSpec:
    return replace(load, target=target, shapes="static" if target.runtime_spec.compiles(target) else None, ranges={})


class Witnesses:
    """For one batch. Its methods raise Fault or InputError."""

    def __init__(self, slot: WorkerSlot) -> None:
        self._slot = slot
        self._sessions: dict[tuple[str, str], RemoteSession] = {}
        self._given_up: dict[str, Fault] = {}  # By target: it is slow, or cannot load the model.

    def afresh(self, load: LoadSpec, step: Step, seconds: float | None = None) -> Values:
        key = load.model.digest, load.target.name
        if key not in self._sessions:
            slot, unlimited = self._slot.companion(load.target), replace(load, limits=replace(load.limits, memory=None))
            self._sessions[key] = RemoteSession(slot, unlimited, "a second opinion", may_fall_back=True)
        self._sessions[key].deadline = None if seconds is None else time.monotonic() + seconds
        return outputs_of(self._sessions[key], step)

    def opinion(self, load: LoadSpec, step: Step) -> Values:
        """Within a time limit."""
        target = load.target
        if target.name in self._given_up:
            raise self._given_up[target.name]
        if target.unset:
            raise Fault("unavailable", target.unset, "start")
        try:
            return self.afresh(load, step, _SECONDS_FOR_AN_OPINION)
        except Fault as fault:
            if fault.cause == "timeout" or (fault.phase != "run" and load.shapes != "static"):
                self._given_up[target.name] = fault
            raise
