"""Results with their secrets masked. Names, versions, digests and times stay whole, since programs go by them."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from suiterun.redaction import masked, may_hold_secrets
from suiterun.report.layout import chunks
from suiterun.results.records import Run

#: The fields of `results` that may quote a runtime, an address or a setting.
FREE_TEXT = frozenset({
    "message", "log", "warnings", "reason", "summary", "differences", "kind", "place", "shapes_reason",
    "source", "reference_file", "command", "url", "runtime", "binding", "devices", "driver", "files", "new", "old",
})  # fmt: skip
_Value = TypeVar("_Value")


def redacted(record: _Value) -> _Value:
    """Masks the secrets in a record of `results`, or in a list or mapping of them."""
    return _masked_in(record, False) if may_hold_secrets(msgspec.json.encode(record)) else record


def redacted_run(run: Run) -> Run:
    """Masks a run in pieces, since a million jobs make 300 MB."""
    jobs = [job for some in chunks(run.jobs, 1000) for job in redacted(some)]
    return replace(redacted(replace(run, jobs=[])), jobs=jobs)


def _masked_in(value: Any, is_free_text: bool) -> Any:
    if isinstance(value, str):
        return masked(value) if is_free_text else value
    if isinstance(value, msgspec.Struct):
        fields = ((name, own) for name in value.__struct_fields__ if (own := getattr(value, name)))
        changed = {name: new for name, own in fields if (new := _masked_in(own, name in FREE_TEXT)) != own}
        return replace(value, **changed) if changed else value
    if isinstance(value, dict):
        return {_masked_in(key, is_free_text): _masked_in(own, is_free_text) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_masked_in(own, is_free_text) for own in value)
    return value
