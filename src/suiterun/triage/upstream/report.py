"""Writes the script, keeps it if it shows the failure, and then writes the report."""

import time

from suiterun.triage.upstream.confirming import confirm
from suiterun.triage.upstream.evidence import Evidence, NoScript
from suiterun.triage.upstream.readme import readme, readme_of_files
from suiterun.triage.upstream.script import Script, write_script
from suiterun.triage.upstream.versions import versions_of
from suiterun.workers.slot import WorkerSlot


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
