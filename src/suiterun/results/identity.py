"""A job's identity: all that decides its verdict. The cache, `--resume`, merging and the history all go by it.

It has three parts: what the plan brings (`Identity`), the runtimes that take part (`TargetInfo`), and suiterun's build.
"""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from suiterun.errors import some
from suiterun.results.records import ModelInfo, Processor, RunError, Standard, TargetInfo

SETTINGS_CHANGED = "The suite's settings for this model changed"
#: The version of `Identity.settings`, which stands before its colon. Earlier releases wrote no version.
#: Raise it whenever the same suite would get another digest, as when a field of a job is renamed.
SETTINGS_ENCODING = "2"


class Circumstances(Struct, frozen=True):
    """The runtimes and models of a whole run. Records of suiterun 0.1.0 lack identities, settings and the build."""

    targets: dict[str, TargetInfo]
    models: dict[str, ModelInfo]
    build: str = ""


def runtime_identity(info: TargetInfo) -> dict[str, str]:
    """Returns each part of a runtime's identity under its name.

    Which of several equal GPUs ran a job does not count.
    """
    hardware = sorted({re.sub(r" \(GPU \d+\)$", "", device) for device in info.devices})
    return {
        "runtime version": info.version,
        "runtime build": info.build,
        "binding": info.binding,
        "driver": info.driver,
        "devices": ", ".join(hardware),
        "settings": info.settings,
        "instruction sets": " ".join(_instruction_sets(info)) if info.on_cpu or info.software else "",
    }


def _instruction_sets(info: TargetInfo) -> list[str]:
    return sorted({name for cpu in info.cpus for name in cpu.instruction_sets})


def lacking_and_added(was: Collection[str], now: Collection[str]) -> str:
    """Says which instruction sets a CPU has lost and gained."""
    lost, gained = [name for name in was if name not in now], [name for name in now if name not in was]
    return " and ".join(f"{verb} {some(names, 6)}" for verb, names in (("lacks", lost), ("adds", gained)) if names)


def cpu_difference(recorded: Processor, here: Processor) -> str:
    """Says how this CPU differs from the one that recorded the outputs, or returns an empty string."""
    if recorded == here:
        return ""
    sets = lacking_and_added(recorded.instruction_sets, here.instruction_sets)
    words = f"this data was recorded on another CPU, {recorded.model}; this one, {here.model}, "
    return words + (f"{sets}, and int8 answers differ with that" if sets else "has the same instruction sets")


def is_same_job(model: str, target: str, before: Circumstances, after: Circumstances) -> bool:
    """Whether two runs had the same job. Both records must be complete, and agree in every part."""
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
    """Says what changed for a job between two runs, as far as both records tell."""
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
        if part == "instruction sets":
            if first[part] and second[part]:
                yield f"The CPU of {now.name} now {lacking_and_added(first[part].split(), second[part].split())}"
        elif part != "settings":
            yield f"The {part} of {now.name} went from {first[part] or 'none'} to {second[part] or 'none'}"
        elif was.settings and now.settings:
            yield f"The settings or variables of {now.name} changed"


def mixed_versions(by_place: dict[str, TargetInfo]) -> list[RunError]:
    """Returns an error if a target had two versions in its shards or nodes. The run is then a whole test of neither."""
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
        if words := _about_reference_file(*(side.standards.get(target) for side in (old, new))):
            yield words
        elif was.references != now.references and was.model == now.model:  # It leaves out copies of the model itself.
            yield "A file that it is compared with changed"
        if was.data != now.data:
            yield "Its stored data or input files changed"
        if _have_settings_changed(target, old, new):
            yield SETTINGS_CHANGED
    elif hashes[0] == hashes[1] and old.settings != new.settings:
        yield "The suite's settings for this model, or its reference file, changed"


def _have_settings_changed(target: str, old: ModelInfo, new: ModelInfo) -> bool:
    was, now = old.identities[target], new.identities[target]
    if was.settings.rpartition(":")[0] == now.settings.rpartition(":")[0]:
        return was.settings != now.settings
    # Digests in two encodings always differ. That of the written keys can tell, unless a file has changed too.
    return old.settings != new.settings and replace(was, settings=now.settings) == now


def _about_reference_file(was: Standard | None, now: Standard | None) -> str:
    if not (was and now) or was.reference_digest == now.reference_digest:
        return ""
    if was.reference_file == now.reference_file:
        return f"Its reference file, {now.reference_file}, changed"
    return f"Its reference file went from {was.reference_file or 'none'} to {now.reference_file or 'none'}"
