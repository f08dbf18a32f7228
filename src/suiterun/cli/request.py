"""What the command line asks for, as a cache, suites and a selection."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from suiterun.cache import DEFAULT_SIZE, Cache
from suiterun.cli.flags import SUITE_SUFFIXES
from suiterun.errors import COMMAND_LINE, SuiteError, UsageError
from suiterun.plan.selection import Selection
from suiterun.results import Shard
from suiterun.schedule.devices import cores
from suiterun.suite.document import placed
from suiterun.suite.loader import Suite, build_suite, load_suite

_MOST_WORKERS = 16
_OLD_NAMES = {"ref": "migraphx-ref", "gpu": "migraphx-gpu"}


@dataclass(frozen=True)
class Request:
    sources: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    dims: tuple[list[tuple[str, int]], ...] = ()
    shard: tuple[int, int] | None = None
    resume: bool = False
    rerun_failed: bool = False
    workers: int | None = None
    ray: str | None = None
    fail_fast: bool = False
    max_time: float | None = None
    no_triage: bool = False
    triage_budget: float | None = None
    runs: int | None = None
    threads: int | None = None
    show: bool = False
    profile: bool = False
    debug: bool = False
    out: Path | None = None
    history: Path | None = None
    default_span: dict[str, Any] | None = None
    input_spans: dict[str, Any] | None = None
    cache_dir: Path | None = None
    cache_size: int | None = None
    no_cache: bool = False

    @property
    def cpu_workers(self) -> int:
        return 1 if self.debug else self.workers or min(cores(), _MOST_WORKERS)

    @property
    def bare_models(self) -> list[str]:
        return [source for source in (*self.sources, *self.models) if not source.lower().endswith(SUITE_SUFFIXES)]

    def open_cache(self) -> Cache:
        from platformdirs import user_cache_path

        root = None if self.no_cache else self.cache_dir or user_cache_path("suiterun")
        try:
            return Cache(root, DEFAULT_SIZE if self.cache_size is None else self.cache_size)
        except OSError as error:
            raise UsageError(f"cannot use the cache in {root}: {error.strerror}; see --cache-dir, --no-cache") from None

    def suites(self, bare_targets: tuple[str, ...] = ("cpu",)) -> list[tuple[str, Suite]]:
        """Each with its source. Models with no suite make one, on `bare_targets` unless --target says."""
        everything, bare = (*self.sources, *self.models), self.bare_models
        if not everything:
            raise UsageError("name a suite, a model or a test folder; `suiterun --help` says more")
        if bare and len(bare) < len(everything):
            raise UsageError(f"{bare[0]} is not a .yaml file; give either suites or models")
        if bare:
            found = [(bare[0], _suite_for(bare, [_OLD_NAMES.get(name, name) for name in self.targets or bare_targets]))]
        else:
            found, problems = [], []
            for source in dict.fromkeys(everything):
                try:
                    found.append((source, load_suite(source)))
                except SuiteError as error:
                    problems += error.problems
            if problems:
                raise SuiteError([*problems, *(problem for _, suite in found for problem in suite.problems)])
        if self.default_span or self.input_spans:
            for _, suite in found:
                suite.targets.update(
                    {name: replace(target, shapes="dynamic") for name, target in suite.targets.items()}
                )
        return found

    def selection(self, suite: Suite, recording: bool = False) -> Selection:
        def known_as(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name if name in suite.targets else _OLD_NAMES.get(name, name) for name in names)

        sizes: dict[str, Any] = {}
        for name, size in (pair for pairs in self.dims for pair in pairs):
            sizes.setdefault(name, []).append(size)
        timing = {key: value for key, value in (("runs", self.runs), ("threads", self.threads)) if value}
        shared = {"*": self.default_span} if self.default_span else {}
        keys = {"dims": shared | sizes, "inputs": self.input_spans, "benchmark": timing}
        return Selection(
            patterns=self.patterns,
            tags=self.tags,
            targets=known_as(self.targets),
            required=known_as(self.required),
            shard=Shard(index=self.shard[0], count=self.shard[1]) if self.shard else None,
            keys={key: value for key, value in keys.items() if value},
            recording=recording,
        )

    def replay_prefix(self, source: str) -> tuple[str, ...]:
        """The words that, with `-k ID`, run one job of this run again."""

        def group(span: dict[str, Any]) -> str:
            return "{" + ", ".join(map(str, [span["min"], span["max"], *span.get("opt", ())])) + "}"

        words = ["suiterun", *(self.bare_models or [source])]
        words += [f"--target={name}" for name in self.targets]
        words += [f"--dim={name}={size}" for pairs in self.dims for name, size in pairs]
        words += [f"--{flag}={value}" for flag, value in (("runs", self.runs), ("threads", self.threads)) if value]
        if self.default_span:
            words.append(f"--default_dyn_dim_value={group(self.default_span)}")
        if self.input_spans:
            entries = (
                f'"{name}": {{{", ".join(map(group, keys["shape"]))}}}' for name, keys in self.input_spans.items()
            )
            words.append(f"--map_dyn_input_dims={{{', '.join(entries)}}}")
        return tuple(word.encode(errors="replace").decode() for word in words)


def model_names(sources: list[str] | tuple[str, ...]) -> dict[str, str]:
    """A distinct name for each source."""
    names: dict[str, str] = {}
    for source in sources:
        path = Path(source if "://" in source else os.path.abspath(source))
        stem = (
            source.split("/")[3].partition("@")[0]
            if source.startswith("hf://") and source.count("/") > 3
            else path.stem
        )
        stem = stem.replace("::", "_").encode(errors="replace").decode() or "model"
        names[stem if stem not in names else f"{stem}-{len(names) + 1}"] = source
    return names


def _suite_for(sources: list[str], targets: list[str]) -> Suite:
    from suiterun.globs import is_glob

    for source in sources:
        if "://" not in source and not is_glob(source) and not os.path.lexists(source):
            raise UsageError(f"{source} is no file or folder")
    models = {name: {"path": source} for name, source in model_names(sources).items()}
    content = placed({"defaults": {"targets": targets}, "models": models}, COMMAND_LINE)
    return build_suite(content, COMMAND_LINE, next(iter(models)), [])
