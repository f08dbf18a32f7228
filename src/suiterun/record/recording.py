"""Computes the data sets of a recording, and writes them with their note."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from suiterun import __version__
from suiterun.checks.oracles import ReferenceFailed
from suiterun.compare.outputs import compare
from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, Stop, UsageError, count
from suiterun.feeds import feeds_of
from suiterun.graph.facts import Model
from suiterun.installed import version
from suiterun.plan.jobs import Plan
from suiterun.pools.tasks import Pool, Task
from suiterun.record.data_folder import DataFolder, files_in
from suiterun.references.store import ReferenceOutputs, ReferenceReader, References
from suiterun.results.records import TargetInfo
from suiterun.run.tasks import reference_task
from suiterun.sources.data_notes import MODEL_COPY, RecordedSet, RecordingNote, write_note
from suiterun.sources.datasets import list_folder
from suiterun.spec.job import Batch, Case
from suiterun.spec.loading import LoadSpec
from suiterun.storage.cache import Cache
from suiterun.storage.contents import Contents
from suiterun.storage.ownership import LEDGER, OwnedFolder
from suiterun.tensors.protos import write_set


@dataclass
class _Recording:
    batch: Batch
    folder: Path
    cases: dict[str, Case] = field(default_factory=dict)
    references: References = field(default_factory=References)

    def keep(self, references: References) -> list[Task]:
        self.references = references
        return []

    @property
    def reference(self) -> LoadSpec:
        assert self.batch.spec.reference
        return self.batch.spec.reference

    @property
    def model(self) -> Model:
        return self.reference.model

    def set_names(self) -> list[str]:
        return [f"test_data_set_{number}" for number in range(len(self.cases) * self.batch.spec.inputs.repeats)]

    def model_files(self) -> list[str]:
        return [MODEL_COPY, *map(os.path.normpath, self.model.file.companions)]


def record(plan: Plan, pool: Pool, stop: Stop, force: bool, cache: Cache) -> Iterator[tuple[bool, str]]:
    """Records each model, and yields whether that worked and what to tell the user."""
    recordings = _recordings(plan, force)
    references = {name: item.batch.spec.reference for name, item in recordings.items()}
    targets = {name: load.target for name, load in references.items() if load}
    runtimes = pool.start(list({target.name: target for target in targets.values()}.values()))
    ready = {
        name: info for name, target in targets.items() if (info := runtimes.get(target.name)) and info.state == "ready"
    }
    pool.run(
        [
            reference_task(item.batch, item.cases.values(), ready[name], item.keep)
            for name, item in recordings.items()
            if name in ready
        ]
    )
    for name, item in recordings.items():
        if stop.reason:
            return
        try:
            if name not in ready:
                raise ReferenceFailed(f"{targets[name].name} is unavailable: {runtimes[targets[name].name].reason}")
            yield True, f"{name}: {count(_write(item, ready[name], cache), 'data set')} in {item.folder}"
        except (InputError, ReferenceFailed, OSError) as error:
            yield False, f"{name}: not recorded: {error}"


def _recordings(plan: Plan, force: bool) -> dict[str, _Recording]:
    found: dict[str, _Recording] = {}
    for batch in plan.batches:
        name = batch.spec.name
        if name in plan.data_folders:
            item = found.setdefault(name, _Recording(batch, Path(plan.data_folders[name])))
            if batch.target is item.batch.target:
                item.cases |= {case.name: case for case in batch.cases}
    if not found:
        raise UsageError("no model of this suite has a `data` folder to record into")
    if len({item.folder for item in found.values()}) < len(found):
        raise UsageError("two models share one `data` folder; give each its own")
    for name, item in found.items():
        if not item.batch.spec.reference:
            raise UsageError(f"{name} has `reference: none`, so there is nothing to record")
        if item.folder.exists():
            _check_room(item, force)
    return found


def _check_room(item: _Recording, force: bool) -> None:
    try:
        with DataFolder(item.folder) as folder:
            folder.require_room(item.set_names(), item.model_files() if folder.takes_model_copy() else [])
    except BlockingIOError:
        raise UsageError(f"another recording is writing to {item.folder}") from None
    if not force and list_folder(str(item.folder)).data:
        raise UsageError(f"{item.folder} already holds data sets; --force replaces those that suiterun recorded")


def _write(item: _Recording, runtime: TargetInfo, cache: Cache) -> int:
    contents = cache.contents
    item.folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=item.folder.parent, prefix=".recording-") as scratch:
        draft = Path(scratch) / "new"
        draft.mkdir()
        sets = _write_sets(item, draft, cache)
        if not item.folder.exists():
            _complete(item, draft, sets, runtime, contents, with_model=True)
            with OwnedFolder(draft) as new:
                for name in files_in(draft):
                    if name != LEDGER:
                        new.claim(name)
            draft.rename(item.folder)
        else:
            with DataFolder(item.folder) as folder:
                with_model = folder.takes_model_copy()
                folder.require_room(list(sets), item.model_files() if with_model else [])
                _complete(item, draft, sets, runtime, contents, with_model)
                folder.replace_with(draft, with_model)
    return len(sets)


def _write_sets(item: _Recording, draft: Path, cache: Cache) -> dict[str, RecordedSet]:
    inputs, facts, names, sets = item.batch.spec.inputs, item.model.facts, iter(item.set_names()), {}
    reader = ReferenceReader(item.references, cache)
    for case in item.cases.values():
        for draw in range(inputs.repeats):
            feeds, expected = feeds_of(inputs, case, cache.contents).step(draw).feeds, reader.of(case.name)
            if expected.problem:
                raise ReferenceFailed(f"{case.name}: {expected.problem}")
            outputs = ReferenceOutputs(item.reference, expected, reader).expected(draw)
            if compare(outputs, outputs, dict.fromkeys(outputs, Tolerance()), {}).nothing_finite:
                raise ReferenceFailed(f"{case.name}: the reference gave nothing finite")
            name = next(names)
            sets[name] = RecordedSet(case.name, draw)
            write_set(draft / name, feeds, outputs, facts.outputs | facts.inputs)
    return sets


def _complete(
    item: _Recording,
    draft: Path,
    sets: dict[str, RecordedSet],
    runtime: TargetInfo,
    contents: Contents,
    with_model: bool,
) -> None:
    """Adds the model's copy and the note."""
    inputs, model = item.batch.spec.inputs, item.model
    if with_model:
        for source, name in zip(model.file.paths(), item.model_files(), strict=True):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / name)
        contents.confirm(model.file.paths())
    packages = {name: version(name) for name in ("onnx", "numpy")}
    note = RecordingNote(
        format=1,
        recorded=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"suiterun": __version__, runtime.runtime: runtime.version, **packages},
        reference=runtime.name,
        model=model.digest,
        model_copied=with_model,
        seed=inputs.seed,
        sets=sets,
        inputs=inputs.rules_digest(),
        cpu=runtime.cpus[0],
    )
    write_note(note, draft)
