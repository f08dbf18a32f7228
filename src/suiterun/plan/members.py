"""The models that one entry of a suite stands for, each with its own settings."""

from suiterun import globs
from suiterun.models.sources.local import Member
from suiterun.plan.context import Context
from suiterun.suite.keys import ModelKeys, ModelSettings


def members_of(settings: ModelSettings, context: Context) -> list[Member]:
    """Less those under `exclude`."""
    members, remarks = context.find(settings.source())
    names = {member.relative for member in members}
    for layer in settings.layers:
        context.diagnostics.expect_keys("member", layer.each or {}, names)
        choices = _with_folders(names) if layer.exclude else set()
        for pattern in layer.exclude or ():
            context.diagnostics.expect("member", pattern, choices)
    if settings.exclude:
        matches = globs.any_of(pattern.value for pattern in settings.exclude)
        members = [member for member in members if not any(map(matches, _with_folders({member.relative})))]
        remarks = [(folder, words) for folder, words in remarks if not any(map(matches, _with_folders({folder})))]
    context.remark(*(words for _, words in remarks))
    return members


def layers_by_member(settings: ModelSettings) -> globs.Index[ModelKeys]:
    """What `each` adds."""
    items = (item for layer in settings.layers for item in (layer.each or {}).items())
    return globs.Index((pattern, keys.value) for pattern, keys in items)


def _with_folders(names: set[str]) -> set[str]:
    """Members' names and the folders above them, so that excluding a folder excludes what is in it."""
    return names | {name[:end] for name in names for end, mark in enumerate(name) if mark == "/"}
