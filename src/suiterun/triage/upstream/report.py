"""Writes the script, keeps it only if it fails as reported, and then writes the report."""

import re
import signal
import time

from suiterun.results.records import Result
from suiterun.triage.experiments import several_tries
from suiterun.triage.upstream.evidence import Evidence, NoScript, versions_of
from suiterun.triage.upstream.readme import readme, readme_of_files
from suiterun.triage.upstream.script import FELL_BACK, FINISHED, LOADING, RUNNING, SCRIPT, WRONG, Script, write_script
from suiterun.workers.programs import Ending
from suiterun.workers.slot import WorkerSlot

_PHASES = {LOADING: "load", RUNNING: "run", FINISHED: "end"}
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TRACEBACK = "Traceback (most recent call last):"
_SHARE_OF_WORDS = 0.75  # A worker's message has some of suiterun's words among the runtime's.


def write_report(evidence: Evidence, slot: WorkerSlot, seconds: float) -> bool:
    """Always writes README.md. True if there is also a script, which has failed as reported within `seconds`."""
    if evidence.files:
        (evidence.folder / "README.md").write_text(readme_of_files(evidence), encoding="utf-8")
        return False
    deadline = time.monotonic() + seconds
    versions = versions_of(evidence.load.target, slot)
    script: Script | NoScript
    try:
        script = _confirmed_script(evidence, slot, versions.target.binding, deadline)
    except NoScript as reason:
        script = reason
    (evidence.folder / "README.md").write_text(readme(evidence, versions, script), encoding="utf-8")
    return isinstance(script, Script)


def _confirmed_script(evidence: Evidence, slot: WorkerSlot, binding: str, deadline: float) -> Script:
    script = write_script(evidence, binding, slot.threads)
    try:
        confirm(evidence, slot, deadline - time.monotonic())
    except BaseException:
        for name in script.files:
            (evidence.folder / name).unlink()
        raise
    return script


def confirm(evidence: Evidence, slot: WorkerSlot, seconds: float) -> None:
    """Runs the script, and raises NoScript unless it fails as reported."""
    target, limits, failure = evidence.load.target, evidence.load.limits, evidence.failure
    hangs_for = limits.load_timeout if failure.phase == "load" else limits.timeout
    if seconds <= (hangs_for if failure.cause == "timeout" else 0):
        raise NoScript("there was no time left to try one")
    slot.drop_worker()  # The script needs the device's memory.
    deadline, script = time.monotonic() + seconds, (str(evidence.folder / SCRIPT),)
    try:
        for _ in several_tries():
            ending = slot.run_script(target, script, deadline - time.monotonic(), target.variables)
            if ending.status != 0 or not evidence.comes_and_goes:
                break
    except (OSError, ValueError):
        raise NoScript("the target's Python did not start to try one") from None
    if ending.status is None:
        raise NoScript("the one that was tried did not end in the time that was left")
    if not shows(failure, ending):
        how = "passed" if ending.status == 0 else "failed in another way"
        raise NoScript(f"the one that was tried {how}")


def shows(failure: Result, ending: Ending) -> bool:
    lines = ending.printed.splitlines()
    # A runtime's log may leave a line unfinished before one of the script's.
    reached = [
        phase for line in lines for words, phase in _PHASES.items() if line.rstrip(" 0123456789").endswith(words)
    ]
    if not ending.status or not reached:
        return False
    raised = _TRACEBACK in ending.printed
    if failure.cause in ("mismatch", "fallback"):
        verdict = WRONG if failure.cause == "mismatch" else FELL_BACK
        return ending.status == 1 and not raised and any(line.startswith(verdict) for line in lines)
    if reached[-1] == "end" or failure.phase not in (None, reached[-1]):
        return False
    if failure.cause == "crash":
        return _crashed(failure, ending.status) and not raised
    if failure.cause == "timeout":
        return ending.status == 1 and bool(re.search(r"Timeout \([^)]*\)!", ending.printed))
    return ending.status == 1 and raised and _says(failure.message, ending.printed)


def _crashed(failure: Result, status: int) -> bool:
    """Whether the script died of a signal of its own. Any will do, since damaged memory ends in several ways."""
    if not failure.signal:  # The runtime called exit().
        return f"status {status}," in failure.message
    number = -status if status < 0 else status - 128  # A launcher that does not exec reports 128 + N.
    return number in set(signal.Signals) and number not in _FROM_OUTSIDE


def _says(message: str, printed: str) -> bool:
    """Whether the script printed the message. Words are compared, since a worker shortens the runtime's error."""
    words = set(re.findall("[A-Za-z]+", message.partition("\n")[0]))
    found = words.intersection(re.findall("[A-Za-z]+", printed))
    return bool(words) and len(found) >= _SHARE_OF_WORDS * len(words)
