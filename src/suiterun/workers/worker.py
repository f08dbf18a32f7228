"""Talks to one worker, under a deadline and a memory limit.

Requests may be sent behind others. The worker answers each before it begins the next, so when it dies or hangs, the
oldest request without an answer is the one that did it. Those behind that one are lost, and never ran.
"""

import select
import time
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct

from suiterun.tensors import shared, wire
from suiterun.tensors.raw import Values
from suiterun.tensors.types import from_bits
from suiterun.workers.faults import ENDINGS, Fault, Overdue, Oversize, Phase, account_of, refusal_in
from suiterun.workers.log import Log, readable
from suiterun.workers.spawn import Process

_TICK_MS = 250
_MEMORY_TICK = 0.02
_CENSUS_TICK = 0.2  # To find its children takes a look at every process of the machine.


class Ticket(Struct, eq=False):
    """One request, and in time its answer or its fault."""

    number: int
    phase: Phase
    timeout: float
    memory: int | None
    is_ahead: bool  # Nobody waits for it yet.
    size: int = 0  # In bytes, with the answer's once that has come.
    buffer: int | None = None
    answer: tuple[dict[str, Any], Values] | None = None
    fault: Fault | None = None
    printed: bytes = b""
    is_lost: bool = False


class Worker:
    def __init__(self, process: Process, key: object) -> None:
        self.process, self.key = process, key
        self.alive = True
        self.backends: dict[bytes, int] = {}  # By a target's settings.
        self.served: list[str] = []  # The models that it has loaded.
        self.loaded: object = None  # Whose model it holds after its last request: sessions may take turns in it.
        self._unanswered: deque[Ticket] = deque()
        self._requests = 0
        self._inbox, self._unsent = wire.Inbox(self._read_into), deque[bytes | memoryview]()
        self._log = Log(process.log)
        self._buffers: shared.SharedBuffers | None = None
        self._free_buffers: list[int] = []
        self._answers_are_large: bool | None = False  # None until a model has given its first.
        self._deadline = self._next_weighing = self._next_census = 0.0
        self._poll = select.poll()
        self._poll.register(process.log, select.POLLIN)
        self._poll.register(process.channel, select.POLLIN)

    def open(self, settings: dict[str, Any], timeout: float) -> int:
        """Returns the backend's number."""
        address = None if self.process.buffers is None else shared.address_of(self.process.buffers)
        reply, _ = self.receive(self.send("start", {"op": "open", "target": settings, "buffers": address}, timeout))
        if reply["has_buffers"] and not self._buffers and (buffers := shared.SharedBuffers.at(address)):
            self._buffers, self._free_buffers = buffers, list(reversed(range(shared.BUFFERS)))
        return int(reply["backend"])

    def send(
        self,
        phase: Phase,
        request: dict[str, Any],
        timeout: float,
        values: Values | None = None,
        memory: int | None = None,
        ahead: bool = False,
    ) -> Ticket:
        """Sends a request. Those that are sent `ahead` leave together, on `flush`. Faults are raised by `receive`."""
        self._requests += 1
        ticket = Ticket(self._requests, phase, timeout, memory, ahead)
        if memory:
            request["peak"] = True
        if self._unanswered:
            request["mark"] = ticket.number
        parts = wire.encode(request, values)
        ticket.size = sum(map(len, parts))
        if phase == "load":
            self._answers_are_large = None
        is_large = ticket.size >= shared.WORTH_A_BUFFER or self._answers_are_large is not False
        # A buffer's pages would count as the worker's memory.
        if is_large and self._buffers and self._free_buffers and request["op"] == "run" and not memory:
            ticket.buffer = self._free_buffers.pop()
            size = self._buffers.put(ticket.buffer, shared.REQUEST, parts)
            parts = wire.encode({**request, "buffer": ticket.buffer, "in_buffer": size}, None if size else values)
        self._unanswered.append(ticket)
        self._unsent += parts
        if not ahead:
            self._send_all()
        return ticket

    def flush(self) -> None:
        """Sends what the socket takes now. The rest follows while an answer is awaited."""
        unsent = self._unsent
        try:
            while unsent:
                sent = self.process.channel.sendmsg([unsent[index] for index in range(min(len(unsent), 512))])
                while unsent and sent >= len(unsent[0]):
                    sent -= len(unsent.popleft())
                if sent:
                    unsent[0] = memoryview(unsent[0])[sent:]
        except BlockingIOError:
            pass
        except OSError:  # It has died. Reading tells on which request.
            unsent.clear()

    def receive(self, ticket: Ticket) -> tuple[dict[str, Any], Values]:
        self.await_answer(ticket)
        if ticket.fault:
            raise ticket.fault
        answer, ticket.answer = ticket.answer, None
        assert answer, "a lost request must be sent again"
        return answer

    def await_answer(self, ticket: Ticket) -> None:
        while self._unanswered and self._unanswered[0].number <= ticket.number:
            self._answer_oldest()

    def settle(self) -> None:
        """Leaves it idle, or closed. The answers to what was sent ahead are kept for their tickets' holders."""
        if not all(ticket.is_ahead for ticket in self._unanswered):  # Whoever waited for that has given up.
            self.close()
        while self._unanswered:
            self._answer_oldest()

    def finish(self) -> None:
        """Closes it once it has answered everything. The answers are kept for their tickets' holders."""
        while self._unanswered:
            self._answer_oldest()
        self.close()

    def close(self) -> None:
        if self.alive:
            self.alive, self._buffers = False, None
            self.process.close()
        while self._unanswered:
            self._unanswered.pop().is_lost = True
        self._unsent.clear()

    def _send_all(self) -> None:
        self.flush()
        if self._unsent:
            self._deadline = time.monotonic() + self._unanswered[0].timeout
            try:
                while self._unsent and not self._wait():
                    pass
            except ENDINGS as ending:
                self._end(ending)

    def _answer_oldest(self) -> None:
        ticket = self._unanswered[0]
        self._deadline = time.monotonic() + ticket.timeout  # What we did since sending is not the worker's slowness.
        try:
            message = self._inbox.receive() if ticket.buffer is None else self._from_buffer(ticket.buffer)
            reply, outputs = wire.decode(message, from_bits)
            if reply.get("seconds", 0) > ticket.timeout:
                raise Overdue(ticket.timeout)
            if ticket.memory and reply.get("peak", 0) > ticket.memory:
                raise Oversize(reply["peak"], ticket.memory)
        except ENDINGS as ending:
            self._end(ending)
            return
        self._unanswered.popleft()
        ticket.printed, ticket.size = self._log.take(ticket.number), ticket.size + len(message)
        if "error" in reply:
            ticket.fault = refusal_in(reply, ticket.phase, ticket.printed)
            return
        ticket.answer = reply, outputs
        if outputs:
            self._answers_are_large = len(message) >= shared.WORTH_A_BUFFER

    def _from_buffer(self, buffer: int) -> memoryview:
        """Copies an answer out of a shared buffer, so that the worker cannot change what is being judged."""
        assert self._buffers
        note, _ = wire.decode(self._inbox.receive())
        if not note["keeps_buffer"]:
            self._free_buffers.append(buffer)
        if not note["in_buffer"]:
            return self._inbox.receive()
        return np.array(self._buffers.view(buffer, shared.REPLY, note["in_buffer"])).data

    def _read_into(self, buffer: memoryview) -> int:
        while not self._wait():
            pass
        received = self.process.channel.recv_into(buffer)
        if len(self._unanswered) > 1:  # Some of these answers may be newer than the last look at the log.
            self._log.drain()
        return received

    def _wait(self) -> bool:
        """Whether there is something to read. The log is drained throughout, or a talkative runtime would block."""
        channel, memory = self.process.channel, self._unanswered[0].memory
        self._poll.modify(channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        tick = min(_MEMORY_TICK * 1000 if memory else _TICK_MS, (self._deadline - time.monotonic()) * 1000)
        ready = dict(self._poll.poll(max(tick, 0)))
        if ready.pop(self.process.log, None) and not self._log.drain():
            self._poll.unregister(self.process.log)
        if events := ready.get(channel.fileno()):
            self.flush()
            return events != select.POLLOUT
        if self.process.popen.poll() is not None:  # A child of its own may hold the socket open.
            return self._last_answers()
        if time.monotonic() > self._deadline:
            raise Overdue(self._unanswered[0].timeout)
        if memory and time.monotonic() > self._next_weighing:
            self._next_weighing = time.monotonic() + _MEMORY_TICK
            with_children = time.monotonic() > self._next_census
            self._next_census = time.monotonic() + _CENSUS_TICK if with_children else self._next_census
            if (resident := self.resident_bytes(with_children)) > memory:
                raise Oversize(resident, memory)
        return False

    def _last_answers(self) -> bool:
        """Looks for answers from a dead worker.

        It may have answered, and died of a later request, since the last look.
        """
        if self._has_sent_more():
            return True
        raise EOFError

    def _has_sent_more(self) -> bool:
        return bool(dict(self._poll.poll(0)).get(self.process.channel.fileno(), 0) & select.POLLIN)

    def resident_bytes(self, with_children: bool = True) -> int:
        import psutil

        with suppress(psutil.Error):
            leader = psutil.Process(self.process.popen.pid)
            children = leader.children(recursive=True) if with_children else ()
            return sum(process.memory_info().rss for process in (leader, *children))
        return 0

    def _end(self, ending: Exception) -> None:
        ticket = self._unanswered.popleft()
        cause, message, signal_name = account_of(ending, ticket.phase, self.process.popen)
        self.process.kill()
        self._log.drain()
        self.close()
        ticket.fault = Fault(cause, message, ticket.phase, readable(self._log.take(ticket.number)), signal_name)
