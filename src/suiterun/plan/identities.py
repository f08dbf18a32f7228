"""What a plan brings to a job's identity. Paths are left out, since agents have different workspaces."""

import functools
import json
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from suiterun.backends.registry import EVALUATOR
from suiterun.results.identity import SETTINGS_ENCODING
from suiterun.results.records import Identity
from suiterun.spec.invariants import Invariants
from suiterun.spec.job import Batch, Case
from suiterun.spec.loading import LoadSpec
from suiterun.spec.uses import Uses
from suiterun.storage.contents import Contents
from suiterun.storage.files import digest_of

_DIGITS = 16
_NO_USES = Uses()


def identity_of(batch: Batch, contents: Contents) -> Identity:
    """Returns the identity of a batch that holds every case of its model and target, and pins its files."""
    spec = batch.spec
    rival = spec.benchmark.against if spec.benchmark else None
    cases = _usual_cases(batch)
    uses_reference = not (batch.target.compile_only or all(case.has_outputs for case in cases))
    helpers = [load for load in (spec.reference if uses_reference else None, rival) if load]
    own = spec.load.model.digest
    models = [*(load.model for load in (spec.reference, rival) if load), spec.rounding.model]
    others = list(dict.fromkeys(model.digest for model in models if model and model.digest != own))
    paths = spec.inputs.paths() + [path for case in cases if case.data for path in case.data.paths()]
    data = [(path.rpartition("/")[2], _content(path, contents)) for path in paths]
    return Identity(
        model=own[:_DIGITS],
        settings=_settings(batch),
        references=digest_of(others)[:_DIGITS] if others else "",
        data=digest_of(ascii(data))[:_DIGITS] if data else "",
        helpers=tuple(load.target.name for load in helpers),
    )


def _usual_cases(batch: Batch) -> tuple[Case, ...]:
    return batch.cases[0].builds or batch.usual_cases


def _content(path: str, contents: Contents) -> str:
    try:
        return contents.hold(path)
    except OSError:
        return "unreadable"  # The job that needs it will say so.


def _settings(batch: Batch) -> str:
    """Returns a digest of the job's settings. Whatever is not taken out here counts, so none can be forgotten."""
    spec, benchmark = batch.spec, batch.spec.benchmark
    rules = {name: replace(rule, type=None, file=None) for name, rule in spec.inputs.rules.items()}
    samples = spec.inputs.samples and spec.inputs.samples.without_paths()
    bare = replace(
        spec,
        load=_bare(spec.load),
        reference=_bare(spec.reference),
        inputs=replace(spec.inputs, facts=None, rules=rules, uses=_NO_USES, model=None, samples=samples),
        benchmark=benchmark and replace(benchmark, against=_bare(benchmark.against)),
        rounding=replace(spec.rounding, model=None, runtimes=(), is_recorded=False, rough=()),
        invariants=Invariants(written=spec.invariants.written),
        stand_in=None,
        opinions=tuple(target.name for target in spec.opinions if spec.inputs.further and target.name != EVALUATOR),
        recorded_on=None,
        files=(),
        unsized=(),
        tags=(),
        warnings=(),
    )
    shapes = digest_of([case.dims for case in _usual_cases(batch) if not case.data])
    encoded = json.dumps([_as_json(bare), shapes], sort_keys=True)
    return f"{SETTINGS_ENCODING}:{digest_of(encoded)[:_DIGITS]}"


def _as_json(value: Any) -> Any:
    """Encodes a record as a mapping from its fields' names to their values. The name of its class plays no part.

    A field that holds its default is left out, so a new setting does not change the jobs that lack it.
    """
    if isinstance(value, Struct):
        fields = ((name, getattr(value, field), default) for field, name, default in _fields_of(type(value)))
        return {name: _as_json(own) for name, own, default in fields if own != default}
    if isinstance(value, dict):
        return {name: _as_json(own) for name, own in value.items()}
    return [_as_json(own) for own in value] if isinstance(value, list | tuple) else value


@functools.cache
def _fields_of(kind: type[Struct]) -> list[tuple[str, str, Any]]:
    """Returns each field's attribute, its encoded name and its default."""
    return [
        (field.name, field.encode_name, field.default_factory() if callable(field.default_factory) else field.default)
        for field in msgspec.structs.fields(kind)
    ]


def _bare(load: LoadSpec | None) -> LoadSpec | None:
    return load and replace(load, model=None, target=load.target.name, shapes_reason=None)
