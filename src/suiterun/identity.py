"""A job's identity: all that decides its verdict. The cache, `--resume`, merging and the history all go by it.

It has three parts: what the plan brings (`Identity`), the runtimes that take part (`TargetInfo`), and suiterun's build.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from suiterun.results import ModelInfo, RunError, TargetInfo

_PARTS = {
    "references": "The file that it is compared with changed",
    "data": "Its stored data or input files changed",
    "settings": "The suite's settings for this model changed",
}


class Circumstances(Struct, frozen=True):
    """Those of a whole run. Records of suiterun 0.1.0 lack the identities, the targets' settings and the build."""

    targets: dict[str, TargetInfo]
    models: dict[str, ModelInfo]
    build: str = ""


def runtime_identity(info: TargetInfo) -> dict[str, str]:
    """By the words for each part. Which of several equal GPUs ran a job does not count."""
    hardware = sorted({re.sub(r" \(GPU \d+\)$", "", device) for device in info.devices})
    return {
        "runtime version": info.version,
        "runtime build": info.build,
        "binding": info.binding,
        "driver": info.driver,
        "devices": ", ".join(hardware),
        "settings": info.settings,
    }


def is_same_job(model: str, target: str, before: Circumstances, after: Circumstances) -> bool:
    """True only where both records are complete, and agree in every part."""
    old, new = (side.models[model].identities.get(target) if model in side.models else None for side in (before, after))
    if old is None or old != new or before.build != after.build:
        return False
    for name in (target, *old.helpers):
        was, now = before.targets.get(name), after.targets.get(name)
        if not was or not now or was.state != now.state or runtime_identity(was) != runtime_identity(now):
            return False
    return True


def differences(
    model: str, target: str, reference: str | None, before: Circumstances, after: Circumstances
) -> list[str]:
    """In words, as far as both records tell."""
    old, new = before.models.get(model), after.models.get(model)
    helpers = new.identities[target].helpers if new and target in new.identities else ()
    found: list[str] = []
    for name in dict.fromkeys([target, reference or target, *helpers]):
        if (was := before.targets.get(name)) and (now := after.targets.get(name)) and now.state == "ready":
            found += runtime_differences(was, now)
    if old and new:
        found += _model_differences(target, old, new)
    elif old:
        found.append("The model could no longer be read")
    if before.build and after.build and before.build != after.build:
        found.append(f"The build of suiterun went from {before.build} to {after.build}")
    return found


def runtime_differences(was: TargetInfo, now: TargetInfo) -> Iterator[str]:
    first, second = runtime_identity(was), runtime_identity(now)
    for part in first:
        if first[part] == second[part] or (part == "runtime build" and was.version != now.version):
            continue
        if part != "settings":
            yield f"The {part} of {now.name} went from {first[part] or 'none'} to {second[part] or 'none'}"
        elif was.settings and now.settings:
            yield f"The settings or variables of {now.name} changed"


def mixed_versions(by_place: dict[str, TargetInfo]) -> list[RunError]:
    """For one target in several shards or nodes. With two versions, the run is a whole test of neither."""
    places = {info.version: (place, info) for place, info in by_place.items() if info.state == "ready"}
    if len(places) < 2:
        return []
    name = next(iter(by_place.values())).name
    where = "; ".join(f"{info.runtime} {version} in {place}" for version, (place, info) in places.items())
    return [
        RunError(name=f"{name} has several versions", message=f"{name} ran with different runtime versions: {where}")
    ]


def _model_differences(target: str, old: ModelInfo, new: ModelInfo) -> Iterator[str]:
    was, now = old.identities.get(target), new.identities.get(target)
    hashes = (was.model, now.model) if was and now else (old.digest, new.digest)
    if hashes[0] != hashes[1]:
        yield f"The model's hash went from {hashes[0][:12]} to {hashes[1][:12]}"
    if was and now:
        yield from (words for part, words in _PARTS.items() if getattr(was, part) != getattr(now, part))
    elif hashes[0] == hashes[1] and old.settings != new.settings:
        yield "The suite's settings for this model, or its reference file, changed"
