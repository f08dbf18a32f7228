"""Each way in which a request to a worker can fail, and the words for it."""

import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from suiterun.errors import InputError
from suiterun.graph.opening import outline_of
from suiterun.redaction import masked
from suiterun.results.records import Cause
from suiterun.spec.loading import LoadSpec
from suiterun.storage.files import read_bytes, read_if_small
from suiterun.workers.log import readable, without_escapes

Phase = Literal["start", "load", "run"]
_MESSAGE_CHARACTERS = 2000
_WORTH_A_SEARCH = 1 << 20


class Fault(Exception):
    """A failed request.

    `lacks` is what the backend says is missing: "runtime", "adapter", "unsupported" or "carrier".
    """

    def __init__(
        self, cause: Cause, message: str, phase: Phase, log: str = "", signal: str | None = None, lacks: str = ""
    ) -> None:
        super().__init__(message := masked(message))
        self.cause, self.phase, self.log, self.signal, self.lacks = cause, phase, log, signal, lacks
        self.message = message[:_MESSAGE_CHARACTERS]

    def reword(self, change: Callable[[str], str]) -> None:
        """Applies `change` to all of the runtime's own words."""
        self.log = change(self.log)
        if self.cause in ("run", "unsupported"):
            self.args = (change(str(self)),)
            self.message = str(self)[:_MESSAGE_CHARACTERS]

    @property
    def from_outside(self) -> bool:
        """Whether something else killed the worker, which says little about the model."""
        return self.signal in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


class Aborted(Exception):
    """The run is ending, and has killed this slot's worker."""


class DeviceLost(Exception):
    """The GPU no longer runs the test model. The unfinished work belongs on another."""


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


def means_unsupported(message: str, load: LoadSpec) -> bool:
    """Whether an error says that the runtime lacks something. A name that it quotes from the model does not count."""

    lowered = message.lower()
    if not (said := [words for words in load.target.runtime_spec.unsupported_words if words in lowered]):
        return False

    def has_the_words(text: str) -> bool:
        return any(map(text.lower().__contains__, said))

    file = load.model.file
    quotable = [*file.paths(), *file.companions, os.path.dirname(file.path)]
    content = None
    with suppress(OSError):
        content = read_if_small(file.path)
        if content is None and os.path.getsize(file.path) < _WORTH_A_SEARCH:
            content = read_bytes(file.path)
    if content is None or has_the_words(content.decode("latin-1")):  # Searching is far quicker than parsing.
        with suppress(OSError, InputError):
            quotable += outline_of(load.model).names()
    for name in sorted(filter(has_the_words, quotable), key=len, reverse=True):
        message = message.replace(name, "")
    return has_the_words(message)
