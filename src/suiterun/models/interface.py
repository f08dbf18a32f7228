"""Whether a program that calls one model file would still work with another."""

from collections.abc import Iterator

from suiterun.errors import some
from suiterun.models.facts import Facts
from suiterun.tensors.types import ValueType


def breaking_changes(old: Facts, new: Facts) -> Iterator[str]:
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
    """Those that give no caller a wrong answer."""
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
