"""The jobs that start no runtime.

They ask whether the graph is what the suite says, and whether a caller of the last release would still work.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from suiterun.errors import InputError, count, some
from suiterun.graph.facts import Facts, Model
from suiterun.results.records import Cause, Result
from suiterun.results.warnings import of_kind, warned
from suiterun.spec.job import new_result
from suiterun.storage.contents import Contents
from suiterun.suite.keys import StructureKeys
from suiterun.tensors.types import ValueType

_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}


class StructureCheck(Struct, frozen=True):
    model: Model
    wanted: StructureKeys
    same_as: Model | None


class InterfaceCheck(Struct, frozen=True):
    model: Model
    previous: Model


class WorkerlessJob(Struct, frozen=True):
    """A check of the graph, or a model that cannot be read."""

    model: str
    target: str
    case: str
    tags: tuple[str, ...]
    structure: StructureCheck | InterfaceCheck | None = None
    unreadable: str = ""

    @property
    def id(self) -> str:
        return f"{self.model}::{self.target}::{self.case}"

    def result(self, cause: Cause | None, message: str) -> Result:
        return new_result((self.id, self.model, self.target, self.case), {}, cause, message)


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
    from suiterun.structure.sameness import first_difference  # It imports onnx.

    difference = first_difference(check.model, check.same_as)
    contents.confirm([*check.model.file.paths(), *check.same_as.file.paths()])
    if difference:
        yield f"against {check.wanted.same_as.path.value}: {difference}"


def breaking_changes(old: Facts, new: Facts) -> Iterator[str]:
    """Yields the changes after which a program that calls the old file would not work with the new."""
    added_inputs = {name: new.inputs[name] for name in new.required if name not in old.required}
    for name in old.required:
        if name not in new.feedable:
            yield _gone("input", name, old.inputs[name], added_inputs)
    for name, declared in added_inputs.items():
        yield f"the input {name} ({declared}) is now required"
    for name in old.feedable:
        if name in new.feedable and (change := _change(old.inputs[name], new.inputs[name], is_input=True)):
            yield f"the input {name} went from {old.inputs[name]} to {new.inputs[name]}: {change}"
    added_outputs = {name: declared for name, declared in new.outputs.items() if name not in old.outputs}
    for name, declared in old.outputs.items():
        if name not in new.outputs:
            yield _gone("output", name, declared, added_outputs)
        elif change := _change(declared, new.outputs[name], is_input=False):
            yield f"the output {name} went from {declared} to {new.outputs[name]}: {change}"
    if old.outputs.keys() <= new.outputs.keys() and list(new.outputs)[: len(old.outputs)] != list(old.outputs):
        orders = f"({some(new.outputs, 8)}) in place of ({some(old.outputs, 8)})"
        yield f"the outputs are in another order, which breaks a caller that takes them by position: {orders}"


def lesser_changes(old: Facts, new: Facts) -> Iterator[str]:
    """Yields the changes to an interface that give no caller a wrong answer."""
    if lost := [name for name in old.feedable if name in old.initialized and name not in new.feedable]:
        yield f"{len(lost):,} of the optional inputs, such as {lost[0]}, can no longer be fed"


def _gone(role: str, name: str, declared: ValueType, added: dict[str, ValueType]) -> str:
    """A new one of the same type is taken for its new name, and out of `added`."""
    successor = next((other for other, kind in added.items() if not _change(declared, kind, role == "input")), None)
    if successor is None:
        return f"the {role} {name} ({declared}) is gone"
    del added[successor]
    return f"the {role} {name} is gone, or was renamed to {successor}"


def _change(old: ValueType, new: ValueType, is_input: bool) -> str | None:
    """An input may take more than it did. An output's shape may be declared more closely, or less."""
    if (old.wrappers, old.key_dtype) != (new.wrappers, new.key_dtype) or len({old.dtype, new.dtype} - {None}) > 1:
        return "it has another type"
    if old.shape is None or new.shape is None:
        return "its rank is now fixed" if is_input and new.shape is not None else None
    if len(old.shape) != len(new.shape):
        return "it has another rank"
    for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
        if isinstance(now, int) and isinstance(was, int) and now != was:
            return f"axis {axis} has another size"
        if isinstance(now, int) and not isinstance(was, int) and is_input:
            return f"{was or f'axis {axis}'} was free, and is now fixed at {now}"
    return None
