"""What a plan brings to a job's identity. Paths are left out, since agents have different workspaces."""

import os

from msgspec.structs import replace

from suiterun.contents import Contents
from suiterun.files import digest_of, digest_of_bytes
from suiterun.plan.jobs import Batch, Setup
from suiterun.results import Identity

_DIGITS = 16


def identity_of(batch: Batch, contents: Contents) -> Identity:
    """`batch` holds every case of its model and target. This also pins the files that it reads."""
    subject = batch.subject
    rival = subject.benchmark.against if subject.benchmark else None
    uses_reference = not all(case.has_outputs for case in batch.cases)
    helpers = [setup for setup in (subject.reference if uses_reference else None, rival) if setup]
    own = subject.setup.model.digest
    others = [setup.model.digest for setup in (subject.reference, rival) if setup and setup.model.digest != own]
    paths = subject.recipe.paths() + [path for case in batch.cases if case.data for path in case.data.paths()]
    data = [(os.path.basename(path), _content(path, contents)) for path in paths]
    return Identity(
        model=own[:_DIGITS],
        settings=_settings(batch),
        references=digest_of(others)[:_DIGITS] if others else "",
        data=digest_of(ascii(data))[:_DIGITS] if data else "",
        helpers=tuple(setup.target.name for setup in helpers),
    )


def _content(path: str, contents: Contents) -> str:
    try:
        return contents.digest(path)
    except OSError:
        return "unreadable"  # The job that needs it will say so.


def _settings(batch: Batch) -> str:
    """Whatever is not taken out here counts, so that a new setting cannot be forgotten."""
    subject, benchmark = batch.subject, batch.subject.benchmark
    rules = {name: replace(rule, type=None, file=None) for name, rule in subject.recipe.rules.items()}
    bare = replace(
        subject,
        setup=_bare(subject.setup),
        reference=_bare(subject.reference),
        recipe=replace(subject.recipe, facts=None, rules=rules),
        benchmark=benchmark and replace(benchmark, against=_bare(benchmark.against)),
        tags=(),
        warnings=(),
    )
    shapes = digest_of([case.dims for case in batch.cases if not case.data])
    return digest_of_bytes([ascii(bare).encode(), shapes.encode()])[:_DIGITS]


def _bare(setup: Setup | None) -> Setup | None:
    return setup and replace(setup, model=None, target=setup.target.name, shapes_reason=None)
