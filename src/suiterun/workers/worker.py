"""Talks to one worker, under a deadline and a memory limit, and names each way in which that can end."""

import os
import re
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Any

from suiterun.results import Cause
from suiterun.tensors import wire
from suiterun.tensors.dtypes import from_bits
from suiterun.tensors.raw import Values
from suiterun.workers.faults import Fault, Phase
from suiterun.workers.spawn import Process

_LOG_BYTES = 4000
_TICK_MS = 250
_MEMORY_TICK = 0.02
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _Overdue(Exception):
    pass


class _Oversize(Exception):
    pass


_ENDINGS = (_Overdue, _Oversize, EOFError, ConnectionError)


class Worker:
    def __init__(self, process: Process, key: object) -> None:
        self.process, self.key = process, key
        self.alive = True
        self.backends: dict[bytes, int] = {}  # By a target's settings.
        self.served: list[str] = []  # The models that it has loaded.
        self.loaded: object = None  # Whose model it holds now: sessions may take turns in one worker.
        self._tail = b""
        self._deadline = self._next_weighing = 0.0
        self._memory: int | None = None
        self._phase: Phase = "start"
        self._timeout = 0.0
        self.owes_answer = False
        self._poll = select.poll()
        self._poll.register(process.log, select.POLLIN)
        self._poll.register(process.channel, select.POLLIN)

    def take_log(self) -> str:
        """The end of what it has printed since the last call of this."""
        tail, self._tail = self._tail, b""
        return _ESCAPES.sub("", tail.decode(errors="replace")).strip() if tail else ""

    def call(self, phase: Phase, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        self.send(phase, request, timeout)
        return self.receive()[0]

    def send(
        self,
        phase: Phase,
        request: dict[str, Any],
        timeout: float,
        values: Values | None = None,
        memory: int | None = None,
    ) -> None:
        """The worker computes from now on, and `receive` must follow."""
        self._phase, self._timeout, self._memory = phase, timeout, memory
        self._deadline, self.owes_answer = time.monotonic() + timeout, True
        try:
            for part in wire.encode({**request, "peak": True} if memory else request, values):
                self._send(memoryview(part))
        except _ENDINGS as ending:
            raise self._fault_for(ending) from None

    def receive(self) -> tuple[dict[str, Any], Values]:
        self._deadline = time.monotonic() + self._timeout  # What we did since sending is not the worker's slowness.
        try:
            reply, outputs = wire.decode(wire.receive(self._read_into), from_bits)
            if reply.get("seconds", 0) > self._timeout:
                raise _Overdue
            if self._memory and reply.get("peak", 0) > self._memory:
                raise _Oversize(reply["peak"])
        except _ENDINGS as ending:
            raise self._fault_for(ending) from None
        self.owes_answer = False
        if "error" in reply:
            raise self._refused(reply)
        return reply, outputs

    def _fault_for(self, ending: Exception) -> Fault:
        phase = self._phase
        if isinstance(ending, _Overdue):
            return self._ended("timeout", f"no answer within {self._timeout:g} s, in {phase}", phase)
        if isinstance(ending, _Oversize):
            sizes = f"{ending.args[0] >> 20:,} MiB resident, over the `memory` of {(self._memory or 0) >> 20:,} MiB"
            return self._ended("memory", f"the worker reached {sizes}, in {phase}", phase)
        return self._died(phase)

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self.process.close()

    def _send(self, data: memoryview) -> None:
        while data:
            try:
                data = data[self.process.channel.send(data) :]
            except BlockingIOError:
                self._poll.modify(self.process.channel, select.POLLOUT)
                self._wait()
                self._poll.modify(self.process.channel, select.POLLIN)

    def _read_into(self, buffer: memoryview) -> int:
        self._wait()
        return self.process.channel.recv_into(buffer)

    def _wait(self) -> None:
        """Until the socket is ready. The log is drained throughout, or a talkative runtime would block."""
        while True:
            tick = min(_MEMORY_TICK * 1000 if self._memory else _TICK_MS, (self._deadline - time.monotonic()) * 1000)
            ready = [descriptor for descriptor, _ in self._poll.poll(max(tick, 0))]
            if self.process.log in ready:
                ready.remove(self.process.log)
                if not self._drain():
                    self._poll.unregister(self.process.log)
            if ready:
                return
            if self.process.popen.poll() is not None:  # A child of its own may hold the socket open.
                raise EOFError
            if time.monotonic() > self._deadline:
                raise _Overdue
            if self._memory and time.monotonic() > self._next_weighing:
                self._next_weighing = time.monotonic() + _MEMORY_TICK
                if (resident := self.resident_bytes()) > self._memory:
                    raise _Oversize(resident)

    def _drain(self) -> bool:
        """False once the log has closed."""
        with suppress(BlockingIOError):
            printed = os.read(self.process.log, 1 << 16)
            self._tail = (self._tail + printed)[-_LOG_BYTES:]
            return bool(printed)
        return True

    def resident_bytes(self) -> int:
        import psutil

        with suppress(psutil.Error):
            leader = psutil.Process(self.process.popen.pid)
            return sum(process.memory_info().rss for process in (leader, *leader.children(recursive=True)))
        return 0

    def _ended(self, cause: Cause, message: str, phase: Phase, signal_name: str | None = None) -> Fault:
        self.process.kill()
        self._drain()
        self.close()
        return Fault(cause, message, phase, self.take_log(), signal_name)

    def _died(self, phase: Phase) -> Fault:
        with suppress(subprocess.TimeoutExpired):
            self.process.popen.wait(2)
        status = self.process.popen.returncode or 0
        number = -status if status < 0 else status - 128  # A launcher that does not exec reports 128 + N.
        if number not in set(signal.Signals):
            return self._ended("crash", f"the worker exited with status {status}, in {phase}", phase)
        name = signal.Signals(number).name
        hint = "; something outside killed it, perhaps for lack of memory" if number == signal.SIGKILL else ""
        return self._ended("crash", f"the worker died of {name}, in {phase}{hint}", phase, name)

    def _refused(self, reply: dict[str, Any]) -> Fault:
        message, log = _ESCAPES.sub("", reply["error"]), self.take_log()
        if reply["reason_in_log"] and log:
            lines = log.splitlines()
            message += ": " + next((line for line in reversed(lines) if re.search(r"rror|\[E:", line)), lines[-1])
        cause: Cause = "unavailable" if self._phase == "start" else self._phase
        return Fault(cause, message, self._phase, log, lacks=reply["kind"])
