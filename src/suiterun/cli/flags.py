"""The flags of a run, and how their values are read."""

import ast
import re
from collections.abc import Callable
from typing import Any

import click

from suiterun.suite import scalars
from suiterun.suite.scalars import SizeRange

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _duration(text: str) -> float:
    if not (seconds := scalars.seconds(text)):
        raise ValueError("it must be more than 0")
    return seconds


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"expected I/N with I from 1 to N, such as 2/4, not '{text}'")
    return int(found[1]), int(found[2])


def _dims(text: str) -> list[tuple[str, int]]:
    """Reads `a=1,b=5`. A size with no name is one more size for the name before it."""
    pairs: list[tuple[str, int]] = []
    for part in text.split(","):
        name, _, size = (piece.strip() for piece in part.rpartition("="))
        if not re.fullmatch("[0-9]{1,12}", size) or not (name or pairs):
            raise ValueError(f"expected NAME=SIZE, such as batch=4 or batch=1,8, not '{text}'")
        pairs.append((name or pairs[-1][0], int(size)))
    return pairs


def _kinds_of_value(text: str) -> tuple[str, ...]:
    kinds = {part.strip() for part in text.split(",")}
    if kinds != {"none"} and not kinds <= {"wide", "special"}:
        raise ValueError(f"expected wide, special, wide,special or none, not '{text}'")
    return tuple(sorted(kinds - {"none"}))


def _joined(_: click.Context, __: click.Parameter, lists: tuple[tuple[str, ...], ...]) -> tuple[str, ...] | None:
    return tuple(sorted({kind for kinds in lists for kind in kinds})) if lists else None


def _braces(text: str) -> list[Any]:
    """Reads a list in braces, as other runners' flags write it."""
    try:
        found = ast.literal_eval(text.strip().replace("{", "[").replace("}", "]"))  # click has imported `ast`.
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        found = None
    if not isinstance(found, list):
        raise ValueError(f"expected sizes in braces, such as {{1, 4, 2}}, not '{text}'")
    return found


def _span(group: Any) -> SizeRange:
    parts = group if isinstance(group, list) else []
    sizes = [*parts[:2], *(size for part in parts[2:] for size in (part if isinstance(part, list) else [part]))]
    if len(sizes) < 2 or not all(type(size) is int and 0 <= size < 2**40 for size in sizes):
        raise ValueError("expected groups of {min, max} or {min, max, optimal}")
    return SizeRange(sizes[0], sizes[1], optimal=tuple(size for size in sizes[2:] if size))  # 0 stands for none.


def _input_spans(text: str) -> dict[str, list[SizeRange]]:
    inner = text.strip().removeprefix("{").removesuffix("}")
    entries = re.findall(r"""["']([^"']+)["']\s*:\s*([\d\s,{}\[\]]+)""", inner)
    if not entries:
        raise ValueError(f"""expected a mapping such as {{"A": {{{{1, 4, 2}}, {{4, 4}}}}}}, not '{text}'""")
    return {name: [_span(axis) for axis in _braces(axes.strip().rstrip(","))] for name, axes in entries}


def _options(*options: _Decorator) -> _Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


DURATION = _Parsed("duration", _duration)
PATH = click.Path()
_COUNT = click.IntRange(1, 1024)

patterns = click.option(
    "-k", "patterns", multiple=True, metavar="GLOB", help="Only jobs whose id, or name in Jenkins, matches."
)
tags = click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only models with this tag.")
out = click.option("--out", type=PATH, metavar="DIR", help="Where the reports go. Default: reports/NAME.")
history = click.option("--history", type=PATH, metavar="FILE", help="The history of runs, an SQLite file.")
strict = click.option("--strict", is_flag=True, help="Every warning is a failure.")
against = click.option(
    "--against", type=PATH, metavar="RESULTS.json", help="Be red only for what is worse than in this earlier run."
)
report_url = click.option(
    "--report-url", metavar="URL", default="", help="Where the output folder is published, for links to it."
)
workers = click.option("-j", "workers", type=_COUNT, metavar="N", help="CPU workers. Default: the cores, up to 16.")

choosing = _options(
    patterns,
    tags,
    click.option("--target", "targets", multiple=True, metavar="NAME", help="Only this target; adds a built-in one."),
    click.option("--require", "required", multiple=True, metavar="NAME", help="This target is not optional tonight."),
    click.option(
        "--dim", "--dims", "--symbolic_dims", "dims", multiple=True, type=_Parsed("name=size", _dims),
        help="Sizes for a dimension, in place of the suite's.",
    ),
    click.option(
        "--values", multiple=True, type=_Parsed("kinds", _kinds_of_value), callback=_joined,
        help="Wide and special values, in place of the suite's: wide, special, wide,special or none.",
    ),
    click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="In place of the suite's `seed`."),
    click.option("--shard", type=_Parsed("i/n", _shard), help="Part I of N, from 1."),
)  # fmt: skip

caching = _options(
    click.option("--cache-dir", type=PATH, metavar="DIR", envvar="SUITERUN_CACHE_DIR", help="Where the cache lives."),
    click.option("--cache-size", type=_Parsed("size", scalars.size), help="The most that it keeps. Default: 20GiB."),
    click.option("--no-cache", is_flag=True, help="Keep nothing between runs."),
)

running = _options(
    click.option("--resume", is_flag=True, help="Run only what the last run left unfinished."),
    click.option("--rerun-failed", is_flag=True, help="Run what failed last time, and report the whole."),
    workers,
    click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster; `local` starts one."),
    click.option("--fail-fast", is_flag=True, help="Stop at the first failure."),
    strict,
    against,
    click.option("--skip-status", is_flag=True, help="Exit with 125 if a target does not start, for `git bisect run`."),
    click.option("-v", "--verbose", is_flag=True, help="Print a line for each job."),
    click.option("--max-time", type=DURATION, help="Stop, and write the reports, after this long."),
    click.option("--no-triage", is_flag=True, help="Do not narrow failures."),
    click.option("--triage-budget", type=DURATION, help="The time for narrowing one group of failures."),
    click.option("--runs", type=click.IntRange(1, 10**6), metavar="N", help="Also time N runs of each case."),
    click.option("--threads", "--workers", type=_COUNT, metavar="N", help="Concurrent callers while timing."),
    click.option("--print", "show", is_flag=True, help="Print each job's inputs and outputs."),
    click.option("--publish-samples", is_flag=True, help="Let reports and reproducers hold the samples' content."),
    click.option("--profile", is_flag=True, help="Save ONNX Runtime's trace for each model and target."),
    click.option("--debug", is_flag=True, help="Print each worker's process id, and wait for Enter."),
    out,
    history,
    report_url,
    click.option("--model", "models", multiple=True, metavar="FILE", help="The same as naming the model."),
    click.option(
        "--default_dyn_dim_value", "default_span", type=_Parsed("group", lambda text: _span(_braces(text))),
        help="A range for every free dimension, as MIGraphX's runner spells it.",
    ),
    click.option(
        "--map_dyn_input_dims", "input_spans", type=_Parsed("mapping", _input_spans),
        help="A range for each axis of each input, as MIGraphX's runner spells it.",
    ),
)  # fmt: skip
