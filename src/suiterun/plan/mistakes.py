"""Mistakes in `agree`, `accuracy` and `steps` that show only once a job is put together."""

from collections.abc import Iterator

from suiterun.errors import some
from suiterun.plan.jobs import Case, JobSpec
from suiterun.plan.steps import inferred_misfits
from suiterun.samples.lines import read_labels


def mistakes_in(spec: JobSpec, first_case: Case) -> Iterator[tuple[str, str]]:
    """Each with the key that it is in."""
    inputs, steps = spec.inputs, spec.inputs.steps
    has_labels = inputs.samples is not None and inputs.samples.labels is not None
    if spec.ranked and spec.tolerances[spec.ranked].accuracy and not has_labels:
        yield "tolerance", "`accuracy` needs `samples` with `labels`"
    if spec.ranked and spec.tolerances[spec.ranked].by_rank and not (spec.reference or first_case.has_outputs):
        yield "tolerance", "`agree` and `accuracy` need a reference"
    if spec.ranked and inputs.samples and inputs.samples.labels:
        classes, path = (inputs.facts.outputs[spec.ranked].shape or (None,))[-1], inputs.samples.labels.path
        if isinstance(classes, int) and classes > 1 and (largest := max(read_labels(path))) >= classes:
            yield "samples", f"{path} has the label {largest}, but {spec.ranked} has the classes 0 to {classes - 1}"
    if not steps:
        return
    if has_labels:
        yield "steps", "`labels` are one for each sample, so they cannot go with `steps`"
    if missing := [name for name in steps.carry if name not in spec.load.model.facts.outputs]:
        yield "steps", f"carry: the reference's file has the output {some(missing)}, but the tested one does not"
    elif not steps.decoding and not inputs.samples:
        for words in inferred_misfits(steps, (spec.reference or spec.load).model, inputs.rules, first_case.dims):
            yield "steps", words
