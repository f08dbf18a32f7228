"""Runs draws through one session, and decides what each fault means for the draws after it."""

import re
from typing import NamedTuple

from suiterun.checks.feeds import Feeds, Step
from suiterun.errors import some
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.storage.contents import FileChanged
from suiterun.tensors.raw import Values
from suiterun.workers import probe
from suiterun.workers.faults import DeviceLost, Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.turns import may_come_from_company, remarks_on

_IN_A_ROW = 3


class Draw(NamedTuple):
    source: Feeds
    number: int
    step: Step


class Runner:
    """Runs draws, and concludes nothing from a fault, as suits an experiment. One `finish` follows each `start`."""

    def __init__(self, session: RemoteSession) -> None:
        self.session = session
        self._failed_start: Exception | None = None

    def start(self, draw: Draw) -> None:
        """Starts a draw. Whatever goes wrong is raised by `finish`."""
        try:
            self._send(draw.step)
        except (Fault, FileChanged) as error:
            self._failed_start = error

    def finish(self) -> Values:
        error, self._failed_start = self._failed_start, None
        if error:
            raise error
        return self.session.receive()

    def may_retry(self, fault: Fault | None) -> bool:
        """Makes ready for another try, in a new worker."""
        self.session.drop_worker()
        return True

    def take_warnings(self) -> list[TypedWarning]:
        return list(self.session.warnings())

    def _send(self, step: Step) -> None:
        self.session.load(step.feeds, step.dims)
        self.session.send(step.feeds)


class RecoveringRunner(Runner):
    """A batch's runner.

    It confirms faults in a used worker, gives up on a model that cannot load, and checks the GPU.
    """

    def __init__(self, session: RemoteSession) -> None:
        super().__init__(session)
        session.confirms_memory = True
        self._ended: Fault | None = None  # Once set, every further draw gets this without being tried.
        self._last_fault: Fault | None = None
        self._timeouts = self._kills = 0
        self._running: Draw | None = None
        self._history: list[tuple[Feeds, int]] = []  # What the loaded model has run.
        self._notes: list[str] = []

    def start(self, draw: Draw) -> None:
        self._running, self._last_fault = draw, None
        if not self._ended:
            super().start(draw)

    def finish(self) -> Values:
        draw, self._running = self._running, None
        assert draw
        if self._ended:
            raise self._ended
        try:
            outputs = self._confirmed(draw)
        except Fault as fault:
            self._last_fault = fault
            self._after(fault)
            raise
        if self.session.earlier_models or self.session.slot.turn:  # Only then is a fault tried again.
            self._history.append((draw.source, draw.number))
        self._timeouts = self._kills = 0
        return outputs

    def may_retry(self, fault: Fault | None) -> bool:
        if fault is not None and fault is not self._last_fault:  # It was an earlier case's.
            return False
        self._ended, self._timeouts = None, max(self._timeouts - 1, 0)
        return super().may_retry(fault)

    def take_warnings(self) -> list[TypedWarning]:
        notes, self._notes = self._notes, []
        return of_kind("runtime", notes) + super().take_warnings()

    def _send(self, step: Step) -> None:
        if self.session.load(step.feeds, step.dims):
            self._history = []
        self.session.send(step.feeds)

    def _confirmed(self, draw: Draw) -> Values:
        try:
            return super().finish()
        except Fault as fault:
            if (notes := self._doubts_about(fault)) is None:
                raise
            # The session's earlier draws run again too, since the crash may need them.
            earlier = self._history if fault.phase == "run" else []
        try:
            for source, number in earlier:
                self._send(source.step(number))
                self.session.receive()
                self._history.append((source, number))
            self._send(draw.step)
            outputs = self.session.receive()
        except Fault as fault:
            fault.message += " (confirmed in a fresh worker)" if fault.cause == "crash" else ""
            raise
        self._notes += notes
        return outputs

    def _doubts_about(self, fault: Fault) -> list[str] | None:
        """Returns what to say if a fault does not come again in a fresh worker. None means that it stands as it is."""
        if (turn := self.session.slot.turn) and may_come_from_company(fault) and turn.go_alone():
            self.session.drop_worker()
            return remarks_on(fault)
        if not self._may_come_from_an_earlier_model(fault):
            return None
        first = f"{fault.message}, in a worker that had served {some(self.session.earlier_models)}"
        words = f"{first}, but not in a fresh one: an earlier model may have damaged its heap"
        return [] if fault.cause == "memory" else [words]  # That was the earlier models' memory.

    def _may_come_from_an_earlier_model(self, fault: Fault) -> bool:
        """Whether a model that the worker served before may have caused this fault. A damaged worker is dropped."""
        if fault.phase == "start" or not self.session.earlier_models:
            return False
        if fault.cause != "load":
            return fault.cause in ("crash", "memory")
        try:  # Most such errors are real, and the tiny model costs far less than a fresh worker.
            probe.check(self.session.spec.target, self.session.slot, tries=1)
        except Fault:
            self.session.drop_worker()
            return True
        return False

    def _after(self, fault: Fault) -> None:
        per_shape = self.session.is_tied_to_inputs and fault.cause != "unsupported"
        self._timeouts = self._timeouts + 1 if fault.cause == "timeout" else 0
        self._kills += fault.from_outside and fault.phase == "load"
        by_chance = fault.from_outside and self._kills < _IN_A_ROW  # Else the kernel is reclaiming memory.
        if not by_chance and (fault.phase == "start" or (fault.phase == "load" and not per_shape)):
            self._ended = fault
        elif self._timeouts >= _IN_A_ROW:
            self._ended = Fault("cancelled", f"not run: {_IN_A_ROW} cases in a row timed out before it", "run")
        self._look_after_device(fault)

    def _look_after_device(self, fault: Fault) -> None:
        slot, target = self.session.slot, self.session.spec.target
        on_gpu = slot.device is not None and target.vendor != "none"
        named = fault.cause in ("load", "run", "unsupported") and re.search(
            target.runtime_spec.device_errors, fault.message
        )
        if not named and not (on_gpu and fault.cause in ("run", "crash", "timeout", "memory", "unavailable")):
            return
        self.session.drop_worker()  # A device error is sticky: nothing works in that process again.
        if not on_gpu:
            return
        try:
            probe.check(target, slot)
        except Fault as second:
            slot.drop_worker()
            raise DeviceLost(
                f"after {self.session.label} failed on {target.name} ({fault.message}), "
                f"it no longer runs the test model: {second.message}"
            ) from None
