"""The models that one entry of a suite stands for, each with its own settings."""

from suiterun import globs
from suiterun.errors import InputError, unknown
from suiterun.models.generating.catalogue import OPERATORS
from suiterun.models.sources import random_models
from suiterun.models.sources.local import Found, Member
from suiterun.plan.cases import DEFAULT_SEED
from suiterun.plan.context import Context
from suiterun.plan.diagnostics import Reported
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import EVERY_MODEL, ModelKeys, ModelSettings


def members_of(settings: ModelSettings, context: Context) -> list[Member]:
    """Less those under `exclude`."""
    members, remarks = _found(settings, context)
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


def _found(settings: ModelSettings, context: Context) -> Found:
    source, diagnostics = settings.source(), context.diagnostics
    location = diagnostics.locate("path", source.path)
    if not location.startswith(random_models.SCHEME):
        if settings.operators and settings.operators[0].scope != EVERY_MODEL:
            diagnostics.add(settings.place_of("operators"), "`operators` is for a `path` such as random://100")
        return context.find(source)
    try:
        count = random_models.count_in(location)
    except InputError as error:
        diagnostics.add(source.path.place, str(error))
        raise Reported from None
    patterns = settings.operators or (Placed("*", source.path.place, source.path.scope),)
    if idle := [given for given in patterns if not any(globs.matches(name, given.value) for name in OPERATORS)]:
        diagnostics.add(idle[0].place, f"operators: {unknown('operator', idle[0].value, OPERATORS)}")
        raise Reported
    chosen = list(filter(globs.any_of(given.value for given in patterns), OPERATORS))
    return random_models.find(count, DEFAULT_SEED if settings.seed is None else settings.seed, chosen, context.cache)


def layers_by_member(settings: ModelSettings) -> globs.Index[ModelKeys]:
    """What `each` adds."""
    items = (item for layer in settings.layers for item in (layer.each or {}).items())
    return globs.Index((pattern, keys.value) for pattern, keys in items)


def _with_folders(names: set[str]) -> set[str]:
    """Members' names and the folders above them, so that excluding a folder excludes what is in it."""
    return names | {name[:end] for name in names for end, mark in enumerate(name) if mark == "/"}
