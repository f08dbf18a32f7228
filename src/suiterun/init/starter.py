"""Writes the commented suite that `suiterun init` prints. A model with no suite may run under the same keys."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import msgspec

from suiterun.errors import UsageError, some
from suiterun.graph.facts import Facts
from suiterun.init.gates import gate_lines
from suiterun.init.guessing import Guess, guess_keys
from suiterun.init.tryout import CannotTry, Tryout
from suiterun.plan.jobs import Plan
from suiterun.sources.finding import model_at
from suiterun.spec.job import Batch
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build
from suiterun.suite.document import quoted
from suiterun.suite.keys import EVERY_MODEL, keys_from
from suiterun.suite.loader import Suite, model_names
from suiterun.workers.cpu import cores
from suiterun.workers.slot import WorkerSlot

_MOST_INPUTS_SHOWN = 20
_COMMENTS = {
    "dims": "set the sizes that you ship. Each range is tested at its ends and middle.",
    "sweep": "this keeps the suite quick. Remove it to test every combination.",
    "steps": "from an empty cache, with each side on its own",
}


def initial_suite(sources: Sequence[str], cache: Cache, previous: str | None = None) -> str:
    entries = []
    with closing(_slot(cache)) as slot:
        for name, source in model_names(sources, by_folder=True).items():
            if os.path.isdir(source) or source.startswith(("onnx://", "random://")):  # Those are many models.
                if previous:
                    raise UsageError(f"--previous is for one model file, but {source} holds many")
                entries.append(starter_entry(name, _whole(source), Guess({}), None))
                continue
            model = model_at(source, cache)
            entries.append(
                _gate(name, source, previous, slot)
                if previous
                else starter_entry(name, _whole(source), guess_keys(Tryout(model, slot)), model.facts)
            )
    return starter_suite(entries)


def _whole(source: str) -> str:
    return source if "://" in source else os.path.abspath(source)


def _gate(name: str, source: str, previous: str, slot: WorkerSlot) -> str:
    """Writes a gate. Its sizes are tried on the old file, since a fault of the new one must not narrow them."""
    old, paths = model_at(previous, slot.cache), [_whole(source), _whole(previous)]
    guess = guess_keys(Tryout(old, slot))
    entry = starter_entry(name, paths[0], Guess({"previous": paths[1]} | guess.keys, guess.notes), old.facts)
    return "\n".join([entry, *(f"    {line}" for line in gate_lines(paths, old.facts, slot.cache))])


def with_sizes_that_run(suite: Suite, plan: Plan, cache: Cache) -> tuple[Suite, list[str]]:
    """Gives a model the keys that `init` would write, if it cannot run with 1 for its free dimensions."""
    models, remarks = dict(suite.models), []
    firsts = {batch.spec.name: batch for batch in reversed(plan.batches)}
    with closing(_slot(cache)) as slot:
        for name, batch in firsts.items():
            if name in models and batch.spec.unsized and (guess := _better_than_ones(batch, slot)):
                models[name] = [*models[name], keys_from(guess.keys, EVERY_MODEL)]
                sizes = some(batch.spec.unsized, 8)
                remarks.append(f"{name} cannot run with 1 for {sizes}, so it has the keys that `suiterun init` writes")
    return replace(suite, models=models), remarks


def _better_than_ones(batch: Batch, slot: WorkerSlot) -> Guess | None:
    model, dims = batch.spec.load.model, batch.cases[0].dims
    key = digest_of("guess", own_build(), model.digest, dims, batch.spec.unsized)
    if (stored := slot.cache.get(key)) is None:
        tryout, guess = Tryout(model, slot), None
        with suppress(CannotTry):
            guess = guess_keys(tryout) if tryout.outputs(batch.spec.inputs, dims) is None else None
        slot.cache.put(key, [stored := memoryview(msgspec.json.encode(guess if guess and guess.has_run else None))])
    found: Guess | None = msgspec.json.decode(stored, type=Guess | None)
    return found


def _slot(cache: Cache) -> WorkerSlot:
    slot = WorkerSlot(cache)
    slot.threads = cores()
    return slot


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())


def starter_suite(entries: list[str]) -> str:
    heading = [
        "# Save this as a .yaml file, and run it with `suiterun FILE`. Paths may be relative to that file.",
        "version: 1",
        "",
        "targets:",
        "  cpu: {}",
        "  # cuda: {optional: true}     # `suiterun targets` says which start on this machine",
        "",
        "defaults:",
        "  reference: cpu-unoptimized   # what gives the expected outputs",
        "  # tolerance: {atol: 1e-4}    # with none, it is measured: as tight as rounding allows",
        "  values: [wide, special]      # also large and tiny values, zeros, ties, NaN and infinities",
        "",
        "models:",
    ]
    return "\n".join([*heading, *entries])


def starter_entry(name: str, path: str, guess: Guess, facts: Facts | None) -> str:
    lines = [f"path: {quoted(path)}", *map(_comment, guess.notes)]
    for key, value in guess.keys.items():
        comment = f"   # {_COMMENTS[key]}" if key in _COMMENTS else ""
        if key not in ("dims", "inputs", "checks"):
            lines.append(f"{key}: {_inline(value)}{comment}")
        elif value and key != "inputs":
            lines += [f"{key}:{comment}", *(f"  {quoted(own)}: {_inline(item)}" for own, item in value.items())]
    if facts:
        lines += _inputs_section(facts, guess.keys["inputs"], has_steps="steps" in guess.keys)
    return "\n".join([f"  {quoted(name)}:", *(f"    {line}" for line in lines)])


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _inputs_section(facts: Facts, rules: dict[str, Any], has_steps: bool) -> Iterator[str]:
    others = [name for name in facts.required if name not in rules and not (has_steps and name.startswith("past"))]
    if facts.required:
        yield "inputs:" if rules else "# inputs:"
    yield from (f"  {quoted(name)}: {_inline(rule)}" for name, rule in rules.items())
    for name in others[:_MOST_INPUTS_SHOWN]:
        rows = facts.table_sizes.get(name)
        how = f"{{range: [0, {rows - 1}]}}" if rows else "{}"
        yield "  " + _comment(f"{quoted(name)}: {how}") + "   " + _comment(str(facts.inputs[name]))
