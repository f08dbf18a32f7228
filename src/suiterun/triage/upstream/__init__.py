"""Adds to a reproducer a report to paste into a runtime's issue, and a script that needs only that runtime."""

from suiterun.triage.upstream.evidence import Evidence
from suiterun.triage.upstream.report import write_report

__all__ = ["Evidence", "write_report"]
