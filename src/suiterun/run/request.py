"""What the command line asks for. It imports little, not even pathlib, so that `--help` is quick."""

import os
from typing import NamedTuple

from suiterun.suite.scalars import SizeRange

SUITE_SUFFIXES = (".yaml", ".yml")


class Request(NamedTuple):
    command: str
    sources: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    dims: tuple[list[tuple[str, int]], ...] = ()
    default_span: SizeRange | None = None
    input_spans: dict[str, list[SizeRange]] | None = None
    values: tuple[str, ...] | None = None
    shard: tuple[int, int] | None = None
    resume: bool = False
    rerun_failed: bool = False
    workers: int | None = None
    ray: str | None = None
    fail_fast: bool = False
    strict: bool = False
    against: str | None = None
    skip_status: bool = False
    package: str = ""
    good: str = ""
    bad: str = ""
    verbose: bool = False
    report_url: str = ""
    max_time: float | None = None
    no_triage: bool = False
    triage_budget: float | None = None
    runs: int | None = None
    threads: int | None = None
    show: bool = False
    publish_samples: bool = False
    profile: bool = False
    debug: bool = False
    previous: str | None = None
    force: bool = False
    as_json: bool = False
    by_bug: bool = False
    seed: int | None = None
    out: str | None = None
    history: str | None = None
    cache_dir: str | None = None
    cache_size: int | None = None
    no_cache: bool = False

    @property
    def bare_models(self) -> list[str]:
        return [source for source in (*self.sources, *self.models) if not source.lower().endswith(SUITE_SUFFIXES)]

    def replay_prefix(self, source: str) -> tuple[str, ...]:
        """The words that, with `-k ID`, run one job of this run again."""
        sources = map(_from_here, self.bare_models or [source])
        return _as_text(["suiterun", *sources, *self._shaping(), *self.overrides()])

    def filters(self) -> tuple[str, ...]:
        """The flags that decide which jobs there are."""
        chosen = [*(f"-k {pattern}" for pattern in self.patterns), *(f"--tag={tag}" for tag in self.tags)]
        return _as_text([*chosen, *self._shaping()])

    def overrides(self) -> tuple[str, ...]:
        """The flags that change how the same jobs are tested."""
        words = []
        if self.seed is not None:
            words.append(f"--seed={self.seed}")
        if self.values is not None:
            words.append(f"--values={','.join(self.values) or 'none'}")
        if self.strict:
            words.append("--strict")
        if self.publish_samples:
            words.append("--publish-samples")
        return tuple(words)

    def _shaping(self) -> list[str]:
        words = [f"--target={name}" for name in self.targets]
        words += [f"--dim={name}={size}" for pairs in self.dims for name, size in pairs]
        words += [f"--{flag}={value}" for flag, value in (("runs", self.runs), ("threads", self.threads)) if value]
        if self.default_span:
            words.append(f"--default_dyn_dim_value={_in_braces(self.default_span)}")
        if self.input_spans:
            entries = (f'"{name}": {{{", ".join(map(_in_braces, axes))}}}' for name, axes in self.input_spans.items())
            words.append(f"--map_dyn_input_dims={{{', '.join(entries)}}}")
        return words


def _as_text(words: list[str]) -> tuple[str, ...]:
    return tuple(word.encode(errors="replace").decode() for word in words)


def _from_here(source: str) -> str:
    """Makes a path relative, since a reader's checkout is not where the build agent's was."""
    here = os.path.join(os.getcwd(), "")
    if f"{source}/".startswith(here):
        relative = source[len(here) :].strip("/")
        return f"./{relative}" if relative.startswith("-") or not os.path.splitext(relative)[1] else relative
    return source


def _in_braces(span: SizeRange) -> str:
    return "{" + ", ".join(map(str, [span.low, span.high, *span.optimal])) + "}"
