"""Starts worker processes that cannot outlive this one. It imports little, so that they can start early."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from suiterun.backends import registry
from suiterun.tensors import shared

_BOOT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "backends", "boot.py")
_FOR_USUAL = (_BOOT, registry.USUAL_BACKEND)
_OURS_ALONE = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
_SOCKET_BYTES = 2 << 20  # So that neither side waits for the other to read. The system may allow less.
# NumPy's idle threads would spin for a tenth of a second, after its import too, on the cores of other workers.
_QUIET_BLAS = {"OPENBLAS_THREAD_TIMEOUT": "16"}
_early: list["Process"] = []


class Process:
    """A worker process.

    Requests and replies cross a socket that is its standard input, and its output goes to `log`.
    """

    def __init__(
        self, python: str = "", variables: dict[str, str] | None = None, arguments: tuple[str, ...] = (_BOOT,)
    ) -> None:
        """`arguments` are Python's, and by default start a worker."""
        self.channel, their_channel = socket.socketpair()
        for end in (self.channel, their_channel):
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self.log, their_log = os.pipe()
        their_lifeline, self._lifeline = os.pipe()
        self.buffers = shared.new_descriptor()
        try:
            self.popen = subprocess.Popen(
                [python or sys.executable, *arguments],
                stdin=their_channel.fileno(),
                stdout=their_log,
                stderr=their_log,
                pass_fds=[their_lifeline, *([] if self.buffers is None else [self.buffers])],
                env=_environment(python, variables or {}),
                start_new_session=True,
            )
            _kill_on_hangup(their_lifeline, self.popen.pid)
        except BaseException:
            self._close_ends()
            raise
        finally:
            their_channel.close()
            os.close(their_log)
            os.close(their_lifeline)
        self.channel.setblocking(False)
        os.set_blocking(self.log, False)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(subprocess.TimeoutExpired):  # A process stuck in a driver may never go.
            self.popen.wait(2)
        self._close_ends()

    def _close_ends(self) -> None:
        self.channel.close()
        os.close(self.log)
        os.close(self._lifeline)
        if self.buffers is not None:
            os.close(self.buffers)


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Has the kernel kill the group when our end of the pipe closes, as it does however we die.

    A watchdog thread would never run while native code holds the GIL. PR_SET_PDEATHSIG fires when the spawning thread
    ends, and misses grandchildren.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        with suppress(ProcessLookupError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _environment(python: str, variables: dict[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not (python and name in _OURS_ALONE)}
    for spec in registry.BUILT_IN.values():
        inherited = spec.inherited(inherited)
    return _QUIET_BLAS | inherited | variables


def start_early() -> None:
    """Starts a worker for the usual target, which imports its runtime while this process reads the suite."""
    _early.append(Process(arguments=_FOR_USUAL))


def start_another_early() -> None:
    """Starts a second early worker, a moment after the first. Together they would hold each other up on two cores."""
    if _early:
        start_early()


def start(python: str, variables: dict[str, str], usual: bool) -> Process:
    if python or not usual:
        return Process(python, variables)
    if not variables:
        with suppress(IndexError):
            return _early.pop(0)
    return Process(python, variables, _FOR_USUAL)


def stop_early() -> None:
    while _early:
        _early.pop().close()
