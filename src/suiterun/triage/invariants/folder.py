"""Writes the reproducer of a broken invariant: the whole model, the runs that show it, and a suite that checks it."""

from pathlib import Path
from typing import Any, NamedTuple, get_args

from suiterun.checks.feeds import Step
from suiterun.graph.reading import load_graph
from suiterun.redaction import masked
from suiterun.results.records import Invariant
from suiterun.tensors.protos import write_set
from suiterun.tensors.raw import Values
from suiterun.text import block, prose
from suiterun.triage import reproducer
from suiterun.triage.experiments import Experiments
from suiterun.triage.finding import Clues, summary_of
from suiterun.triage.upstream.readme import listing
from suiterun.workers.requests import cast_for

_START = "inputs"


class Shown(NamedTuple):
    start: Step  # The inputs that the runs are made from.
    runs: list[tuple[Step, Values]]  # Each with the outputs that the target gave.


def write_folder(experiments: Experiments, clues: Clues, shown: Shown, folder: Path) -> None:
    load, failure = experiments.spec.load, experiments.failure
    facts = load.model.facts
    folder.mkdir()
    reproducer.save_model(load_graph(load.model.file.path), str(Path(load.model.file.path).parent), folder)
    write_set(folder / _START, start := cast_for(load, shown.start.feeds), {}, facts.inputs)
    for number, (step, outputs) in enumerate(shown.runs, 1):
        write_set(folder / f"run_{number}", cast_for(load, step.feeds), outputs, facts.outputs | facts.inputs)
    entry = _entry(experiments)
    entry["inputs"] = {name: {"file": f"{_START}/input_{number}.pb"} for number, name in enumerate(start)}
    reproducer.write_suite(experiments, reproducer.target_keys(load), entry, folder)
    paragraphs = [f"# The invariant `{failure.invariant}` does not hold", prose(masked(summary_of(clues)))]
    paragraphs.append(block(masked(failure.message)))
    for number, (step, outputs) in enumerate(shown.runs, 1):
        paragraphs += [f"## Run {number}: {prose(step.name)}", "Its inputs:", listing(step.feeds)]
        paragraphs += [f"What {prose(load.target.name)} gave:", listing(outputs), f"`run_{number}` has all of these."]
    paragraphs += ["## To reproduce", "`suiterun suite.yaml` makes the runs again. It is green once that is fixed."]
    (folder / "README.md").write_text("\n\n".join(filter(None, paragraphs)) + "\n", encoding="utf-8")


def _entry(experiments: Experiments) -> dict[str, Any]:
    """Returns the keys under which only the broken invariant is checked."""
    spec, broken = experiments.spec, str(experiments.failure.invariant)
    invariants, steps = spec.invariants, spec.inputs.steps
    names = {"batch": invariants.batch[0] if len(invariants.batch) == 1 else True, "padding": invariants.mask}
    checked: dict[str, Any] = {name: name == broken for name in get_args(Invariant)}
    if broken == "shapes" and invariants.batch:  # It needs the batch's name too.
        checked["batch"] = names["batch"]
    entry: dict[str, Any] = {"path": "model.onnx", "reference": "none"}
    entry["invariants"] = checked | {name: given for name, given in names.items() if name == broken}
    if ignored := {name: "ignore" for name, own in spec.tolerances.items() if own.mode == "ignore"}:
        entry["tolerance"] = {"outputs": ignored}
    if steps and broken == "cache":
        entry["steps"] = {"count": steps.count, "carry": steps.carry}
    return entry
