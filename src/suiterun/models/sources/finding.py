"""Chooses the kind of source for a `path`."""

from suiterun.errors import InputError
from suiterun.models.sources import hub, onnx_cases, web
from suiterun.models.sources.local import Found, find_local
from suiterun.storage.cache import Cache


def find_members(location: str, sha256: str | None, cache: Cache, literal_root: str = "") -> Found:
    if location.startswith("onnx://"):
        return onnx_cases.find(location, cache)
    found = find_local(fetch(location, sha256, cache), literal_root)
    if not found.members:
        reasons = [text for _, text in found.remarks[:3]]
        raise InputError("; ".join([f"no model matches {location}", *reasons]))
    return found


def fetch(location: str, sha256: str | None, cache: Cache) -> str:
    """The local path of a file, or of the folder that an archive was unpacked into."""
    if "://" not in location:
        return location
    if location.startswith("hf://"):
        return hub.from_hub(location, cache)
    if location.startswith(web.SCHEMES):
        return web.from_web(location, sha256, cache)
    raise InputError(f"{location} is not a path, nor an hf://, https:// or onnx:// address")
