"""`suiterun record`: stores the reference's inputs and outputs in the layout of ONNX's test folders."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from suiterun import __version__
from suiterun.errors import InputError, UsageError, count
from suiterun.models.datasets import RECORDING, data_sets_among
from suiterun.models.tensor_files import write_set
from suiterun.plan.jobs import Batch, Case, Plan
from suiterun.results import TargetInfo
from suiterun.run.checking import reference_task
from suiterun.schedule.references import Expected, ReferenceFailed, read_expected
from suiterun.schedule.runner import feeds_for
from suiterun.schedule.tasks import Pool, Stop
from suiterun.values.compare import compare
from suiterun.values.tolerance import Tolerance

_NOTE = "recorded.json"


@dataclass
class _Recording:
    batch: Batch
    folder: Path
    cases: dict[str, Case] = field(default_factory=dict)
    expected: dict[str, Expected] = field(default_factory=dict)


def record(plan: Plan, pool: Pool, stop: Stop, force: bool) -> Iterator[tuple[bool, str]]:
    """For each model, whether it was recorded, and what to say."""
    recordings = _recordings(plan, force)
    references = {name: item.batch.subject.reference for name, item in recordings.items()}
    targets = {name: setup.target for name, setup in references.items() if setup}
    runtimes = pool.start(list({target.name: target for target in targets.values()}.values()))
    ready = {
        name: info for name, target in targets.items() if (info := runtimes.get(target.name)) and info.state == "ready"
    }
    pool.run(
        [
            reference_task(item.batch, item.cases, ready[name], item.expected, list)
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
            yield True, f"{name}: {count(_write(item, ready[name]), 'data set')} in {item.folder}"
        except (InputError, ReferenceFailed, OSError) as error:
            yield False, f"{name}: not recorded: {error}"


def _recordings(plan: Plan, force: bool) -> dict[str, _Recording]:
    found: dict[str, _Recording] = {}
    for batch in plan.batches:
        name = batch.subject.name
        if name in plan.data_folders:
            item = found.setdefault(name, _Recording(batch, Path(plan.data_folders[name])))
            if batch.target is item.batch.target:
                item.cases |= {case.name: case for case in batch.cases}
    if not found:
        raise UsageError("no model of this suite has a `data` folder to record into")
    if len({item.folder for item in found.values()}) < len(found):
        raise UsageError("two models share one `data` folder; give each its own")
    for name, item in found.items():
        if not item.batch.subject.reference:
            raise UsageError(f"{name} has `reference: none`, so there is nothing to record")
        if not force and _recorded_in(item.folder):
            raise UsageError(f"{item.folder} already holds data sets; --force overwrites them")
    return found


def _recorded_in(folder: Path) -> list[Path]:
    entries = [entry for entry in os.scandir(folder) if entry.name != RECORDING] if folder.is_dir() else []
    return [Path(data.archive.path) if data.archive else folder / data.name for data in data_sets_among(entries)[0]]


def _write(item: _Recording, runtime: TargetInfo) -> int:
    subject = item.batch.subject
    assert subject.reference
    model = subject.reference.model
    sets: dict[str, object] = {}
    item.folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=item.folder.parent, prefix=".recording-") as scratch:
        draft = Path(scratch) / "new"
        draft.mkdir()
        for case in item.cases.values():
            for draw in range(subject.recipe.repeats):
                feeds, expected = feeds_for(subject.recipe, case, draw), item.expected[case.name]
                if expected.problem:
                    raise ReferenceFailed(f"{case.name}: {expected.problem}")
                outputs = read_expected(expected, draw)
                if compare(outputs, outputs, dict.fromkeys(outputs, Tolerance()), {}).nothing_finite:
                    raise ReferenceFailed(f"{case.name}: the reference gave nothing finite")
                name = f"test_data_set_{len(sets)}"
                sets[name] = {"case": case.name, "draw": draw}
                write_set(draft / name, feeds, outputs, model.facts.outputs | model.facts.inputs)
        if _wants_model_copy(item.folder):  # ONNX's own loader needs it there, under this name.
            for source, name in zip(
                [model.file.path, *model.file.companion_paths()], ["model.onnx", *model.file.companions], strict=True
            ):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, draft / name)
        note = {
            "format": 1,
            "recorded": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {"suiterun": __version__, runtime.runtime: runtime.version}
            | {name: version(name) for name in ("onnx", "numpy")},
            "reference": runtime.name,
            "model": model.digest,
            "model_copied": (draft / "model.onnx").exists(),
            "seed": subject.recipe.seed,
            "sets": sets,
        }
        (draft / _NOTE).write_text(json.dumps(note, indent=2) + "\n")
        _swap_in(draft, item.folder)
    return len(sets)


def _wants_model_copy(folder: Path) -> bool:
    """Never over a model that the user put there."""
    if not any(folder.glob("*.onnx*")):
        return True
    try:
        return bool(json.loads((folder / _NOTE).read_bytes())["model_copied"])
    except (OSError, ValueError, KeyError):
        return False


def _swap_in(draft: Path, folder: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
        return
    # The folder may hold the user's own files, so it stays. While the marker is there, runs refuse its data.
    (folder / RECORDING).touch()
    for old in {*_recorded_in(folder), *(folder / new.name for new in draft.iterdir())}:
        if old.exists():
            shutil.move(old, draft.parent / f"old-{old.name}")
    for new in list(draft.iterdir()):
        shutil.move(new, folder / new.name)
    (folder / RECORDING).unlink()
