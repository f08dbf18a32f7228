"""Words for each way in which a request can end without its answer."""

import re
import signal
import subprocess
from contextlib import suppress
from typing import Any

from suiterun.results import Cause
from suiterun.workers.faults import Fault, Phase
from suiterun.workers.log import readable, without_escapes


class Overdue(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class Oversize(Exception):
    def __init__(self, resident: int, limit: int) -> None:
        super().__init__(
            f"the worker reached {resident >> 20:,} MiB resident, over the `memory` of {limit >> 20:,} MiB"
        )


#: What costs the worker.
ENDINGS = (Overdue, Oversize, EOFError, ConnectionError)


def account_of(ending: Exception, phase: Phase, worker: "subprocess.Popen[bytes]") -> tuple[Cause, str, str | None]:
    """The cause, the message, and the signal if there was one."""
    if isinstance(ending, Overdue | Oversize):
        return "timeout" if isinstance(ending, Overdue) else "memory", f"{ending}, in {phase}", None
    with suppress(subprocess.TimeoutExpired):
        worker.wait(2)
    status = worker.returncode or 0
    number = -status if status < 0 else status - 128  # A launcher that does not exec reports 128 + N.
    if number not in set(signal.Signals):
        return "crash", f"the worker exited with status {status}, in {phase}", None
    name = signal.Signals(number).name
    hint = "; something outside killed it, perhaps for lack of memory" if number == signal.SIGKILL else ""
    return "crash", f"the worker died of {name}, in {phase}{hint}", name


def refusal_in(reply: dict[str, Any], phase: Phase, printed: bytes) -> Fault:
    """The runtime's own error, which the worker has survived."""
    message, log = without_escapes(reply["error"]), readable(printed)
    if reply["reason_in_log"] and log:
        lines = log.splitlines()
        message += ": " + next((line for line in reversed(lines) if re.search(r"rror|\[E:", line)), lines[-1])
    cause: Cause = "unavailable" if phase == "start" else phase
    return Fault(cause, message, phase, log, lacks=reply["kind"])
