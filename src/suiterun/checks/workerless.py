"""The jobs that start no runtime. They ask whether the graph is what the suite says, or the last release was."""

import re
from collections.abc import Iterator

from suiterun.cautions import of_kind, warned
from suiterun.errors import InputError, count
from suiterun.models.facts import Facts
from suiterun.models.interface import breaking_changes, lesser_changes
from suiterun.plan.jobs import InterfaceCheck, StructureCheck, WorkerlessJob
from suiterun.results import Result
from suiterun.storage.contents import Contents
from suiterun.suite.keys import StructureKeys
from suiterun.tensors.types import ValueType

_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


def run_workerless(job: WorkerlessJob, contents: Contents) -> Result:
    if not job.structure:
        return job.result("input", job.unreadable)
    if isinstance(job.structure, InterfaceCheck):
        old, new = job.structure.previous.facts, job.structure.model.facts
        broken = list(breaking_changes(old, new))
        result = job.result("structure" if broken else None, "\n".join(broken))
        return warned(result, *of_kind("interface", lesser_changes(old, new)))
    try:
        found = [*_differences(job.structure.model.facts, job.structure.wanted), *_unlike(job.structure, contents)]
    except InputError as error:
        return job.result("input", str(error))
    return job.result("structure" if found else None, "\n".join(found))


def _differences(facts: Facts, wanted: StructureKeys) -> Iterator[str]:
    for domain, version in (wanted.opset or {}).items():
        if (found := facts.opsets.get(domain or "ai.onnx")) != version:
            yield f"the opset of {domain or 'ai.onnx'} is {found or 'absent'}, expected {version}"
    if wanted.inputs is not None:
        yield from _signature("input", facts.inputs, facts.required, wanted.inputs)
    if wanted.outputs is not None:
        yield from _signature("output", facts.outputs, list(facts.outputs), wanted.outputs)
    for operator, expected in (wanted.ops or {}).items():
        if (present := facts.operators.get(operator, 0)) != expected:
            yield f"the graph has {count(present, f'{operator} node')}, expected {expected}"


def _signature(role: str, declared: dict[str, ValueType], needed: list[str], wanted: dict[str, str]) -> Iterator[str]:
    for name, written in wanted.items():
        if name not in declared:
            yield f"there is no {role} {name}; the model has {', '.join(needed) or 'none'}"
        elif not _type_matches(declared[name], written):
            yield f"the {role} {name} is {declared[name]}, expected {written}"
    yield from (f"the {role} {name} ({declared[name]}) is not expected" for name in needed if name not in wanted)


def _type_matches(declared: ValueType, written: str) -> bool:
    spelt = re.sub(r"\b(float|double|half)(?=\[|$)", lambda found: _ALIASES[found[1]], written.replace(" ", ""))
    return spelt == str(declared).replace(" ", "") or (spelt == declared.dtype and not declared.wrappers)


def _unlike(check: StructureCheck, contents: Contents) -> Iterator[str]:
    if not check.same_as or not check.wanted.same_as:
        return
    from suiterun.models.sameness import first_difference  # It imports onnx.

    difference = first_difference(check.model, check.same_as)
    contents.confirm([*check.model.file.paths(), *check.same_as.file.paths()])
    if difference:
        yield f"against {check.wanted.same_as.path.value}: {difference}"
