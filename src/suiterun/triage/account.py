"""What triage has learnt of one failure so far."""

from msgspec.structs import replace

from suiterun.results import Finding, Result


class Account:
    def __init__(self, failure: Result) -> None:
        self.sentences: list[str] = []
        self.found = Finding(job=failure.id, summary="", dims=failure.dims, node=None, op=None, repro=None)

    def note(self, **learnt: object) -> None:
        self.found = replace(self.found, **learnt)

    @property
    def summary(self) -> str:
        return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in self.sentences)
