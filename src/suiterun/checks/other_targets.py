"""Runs a job's model on other targets, beside the job's own worker, to check a mismatch."""

import time

from msgspec.structs import replace

from suiterun.backends.registry import EVALUATOR
from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.installed import version
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import digest_of, digest_of_bytes, own_build
from suiterun.suite.targets import Target
from suiterun.tensors import wire
from suiterun.tensors.raw import Values
from suiterun.tensors.types import from_bits
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot, worker_key

_SECONDS_FOR_AN_OPINION = 30.0
_LASTING = ("unsupported", "load", "run")


class OtherTargets:
    """The sessions on other targets that one batch uses. The methods raise Fault or InputError."""

    def __init__(self, slot: WorkerSlot, idle: Target | None = None) -> None:
        """The job's own worker, which is for that target, is `idle` once it has answered."""
        self._slot, self._idle = slot, idle
        self._sessions: dict[tuple[str, str], RemoteSession] = {}
        self._given_up: dict[tuple[str, str], Fault] = {}  # It is slow, or cannot load the model.

    def afresh(self, load: LoadSpec, step: Step, seconds: float | None = None) -> Values:
        key = load.model.digest, load.target.name
        if self._idle and seconds is not None and _is_plain_evaluator(load.target):
            with self._slot.briefly(load.target) as slot:
                return _outputs(_session(slot, load), step, seconds)
        if key not in self._sessions:
            is_at_hand = seconds is not None and self._idle and worker_key(self._idle) == worker_key(load.target)
            slot = self._slot if is_at_hand else self._slot.companion(load.target)
            self._sessions[key] = _session(slot, load)
        return _outputs(self._sessions[key], step, seconds)

    def opinion(self, load: LoadSpec, step: Step) -> Values:
        """Runs a step within a time limit. The evaluator's answer is cached, since a known mismatch recurs nightly."""
        target, cache = load.target, self._slot.cache
        if not _is_plain_evaluator(target):
            return self._in_time(load, step)
        about = digest_of("opinion", load.model.digest, target.for_backend(), _evaluator_versions(), own_build())
        key = digest_of_bytes([about.encode(), *wire.encode({}, step.feeds)])
        if (stored := cache.get(key)) is None:
            try:
                outputs = self._in_time(load, step)
            except Fault as fault:
                if fault.cause in _LASTING:
                    cache.put(key, wire.encode({"cause": fault.cause, "message": fault.message}))
                raise
            cache.put(key, wire.encode({}, outputs))
            return outputs
        refusal, outputs = wire.decode(stored, from_bits)
        if refusal:
            raise Fault(refusal["cause"], refusal["message"], "run")
        return outputs

    def _in_time(self, load: LoadSpec, step: Step) -> Values:
        target = load.target
        key = load.model.digest, target.name
        if key in self._given_up:
            raise self._given_up[key]
        if target.unset:
            raise Fault("unavailable", target.unset, "start")
        try:
            return self.afresh(load, step, _SECONDS_FOR_AN_OPINION)
        except Fault as fault:
            if fault.cause == "timeout" or (fault.phase != "run" and load.shapes != "static"):
                self._given_up[key] = fault
            raise


def _is_plain_evaluator(target: Target) -> bool:
    return target.backend == EVALUATOR and not (target.python or target.packages)


def _session(slot: WorkerSlot, load: LoadSpec) -> RemoteSession:
    unlimited = replace(load, limits=replace(load.limits, memory=None))
    return RemoteSession(slot, unlimited, "a second opinion", may_fall_back=True)


def _outputs(session: RemoteSession, step: Step, seconds: float | None) -> Values:
    session.deadline = None if seconds is None else time.monotonic() + seconds
    return outputs_of(session, step)


def _evaluator_versions() -> list[str]:
    return [version(package) for package in ("onnx", "numpy", "ml-dtypes")]
