"""Models that have no suite yet: what `suiterun init` writes for them, and what they run under without one."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import msgspec

from suiterun.errors import some
from suiterun.models.description import model_at
from suiterun.plan.jobs import Batch, Plan
from suiterun.run.guessing import guess_keys
from suiterun.run.trying import CannotTry, Tryout
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, own_build
from suiterun.suite.keys import EVERY_MODEL, keys_from
from suiterun.suite.loader import Suite, model_names
from suiterun.suite.starter import Guess, starter_entry, starter_suite
from suiterun.workers import devices
from suiterun.workers.slot import WorkerSlot


def initial_suite(sources: Sequence[str], cache: Cache) -> str:
    entries = []
    with closing(_slot(cache)) as slot:
        for name, source in model_names(sources).items():
            path = source if "://" in source else os.path.abspath(source)
            if os.path.isdir(source) or source.startswith(("onnx://", "random://")):  # Those are many models.
                entries.append(starter_entry(name, path, Guess({}), None))
            else:
                model = model_at(source, cache)
                entries.append(starter_entry(name, path, guess_keys(Tryout(model, slot)), model.facts))
    return starter_suite(entries)


def with_sizes_that_run(suite: Suite, plan: Plan, cache: Cache) -> tuple[Suite, list[str]]:
    """Free dimensions are 1, unless the model cannot run so. It then gets the keys that `init` would write."""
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
    slot.threads = devices.cores()
    return slot
