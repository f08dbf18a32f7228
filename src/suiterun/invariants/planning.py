"""Decides which invariants apply to a model, and at which sizes their job runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from suiterun import globs
from suiterun.expressions import ExpressionError, names_in
from suiterun.graph.decoders import MASK, TOKENS
from suiterun.graph.facts import Facts, axes_of, free_dimensions
from suiterun.inputs.dimensions import Dimensions
from suiterun.results.records import INVARIANTS_JOB, Invariant
from suiterun.spec.inputs import InputSpec
from suiterun.spec.invariants import Invariants
from suiterun.spec.job import Case
from suiterun.spec.space import Space
from suiterun.suite.diagnostics import Diagnostics
from suiterun.suite.key_table import Placed, given_keys
from suiterun.suite.keys import InvariantKeys

#: The sizes that are tried where the suite gives none.
ROWS, _LENGTH = 3, 8
_LONG_ENOUGH = 4


def plan_invariants(
    keys: InvariantKeys, tested: Facts, inputs: InputSpec, dimensions: Dimensions, may_have_a_job: bool
) -> Invariants:
    """Plans the invariants of the `tested` file. The `inputs` may have been planned for the reference's."""
    batch = _batch_dimensions(keys.batch, tested, dimensions.diagnostics)
    mask = _mask(keys.padding, tested, dimensions.diagnostics)
    in_outputs = [name for name in batch if isinstance(keys.batch, Placed) or _is_in_an_output(name, tested)]
    applies: dict[Invariant, bool] = {
        "batch": any(_can_split_rows(name, dimensions) for name in in_outputs),
        "padding": mask in inputs.rules,
        "cache": _can_decode_in_one_pass(inputs),
    }
    given = {name: own.value if isinstance(own, Placed) else own for name, own in given_keys(keys).items()}
    in_a_job = [name for name, can in applies.items() if can and given.get(name) is not False]
    if keys.memory or (in_a_job and keys.memory is None):
        in_a_job.append("memory")
    in_every_job: list[Invariant] = [] if keys.shapes is False else ["shapes"]
    return Invariants(
        checked=(*in_every_job, *(in_a_job if may_have_a_job else ())),
        batch=batch,
        mask=mask,
        has_one_row=bool(batch) and all(_is_fixed_at_one(name, dimensions) for name in batch),
        written=ascii(given) if given else "",
    )


def _batch_dimensions(given: Placed[str] | bool | None, facts: Facts, diagnostics: Diagnostics) -> tuple[str, ...]:
    free = free_dimensions(facts)
    if not isinstance(given, Placed):
        return tuple(name for name in free if "batch" in name.lower() and "." not in name)
    diagnostics.expect("dimension", given, free)
    return (given.value,) if given.value in free else ()


def _is_in_an_output(dimension: str, facts: Facts) -> bool:
    return any(dimension in (kind.shape or ()) for kind in facts.outputs.values() if not kind.wrappers)


def _can_split_rows(dimension: str, dimensions: Dimensions) -> bool:
    """Whether one row can be taken out of the inputs. It cannot where another axis is a multiple of the batch."""
    return not any(dimension in names_in(text) and text != dimension for text in dimensions.derived.values())


def _is_fixed_at_one(dimension: str, dimensions: Dimensions) -> bool:
    if dimension in dimensions.unbound:
        return False
    leader = dimensions.derived.get(dimension, dimension)
    listed = [row.value[leader].value for row in dimensions.sweep.cases or () if leader in row.value]
    span = dimensions.declared.get(leader) or dimensions.shared()
    return max(listed or [span.high if span else dimensions.implied.get(leader, ROWS)]) <= 1


def _mask(given: Placed[str] | bool | None, facts: Facts, diagnostics: Diagnostics) -> str | None:
    """Chooses the input that hides padding. It has an axis of positions, and perhaps one of rows before that."""
    kinds = {name: facts.inputs[name] for name in facts.required}
    masks = [name for name, kind in kinds.items() if len(kind.shape or ()) in (1, 2) and kind.dtype != "string"]
    if isinstance(given, Placed):
        diagnostics.expect("input with one or two axes", given, masks)
        return next((name for name in masks if name == given.value or globs.matches(name, given.value)), None)
    return MASK if MASK in masks else None


def _can_decode_in_one_pass(inputs: InputSpec) -> bool:
    steps = inputs.steps
    return bool(steps and steps.decoding and steps.count > 1 and isinstance(inputs.rules[TOKENS].shape[1], str))


def case_for(
    invariants: Invariants,
    facts: Facts,
    cases: Sequence[Case],
    space: Space | None,
    unsized: Sequence[str],
    is_forbidden: Callable[[Case], bool],
) -> Case:
    """Returns the case of the invariants' job. Its sizes are the suite's smallest with several rows and positions."""
    lengths = (
        [axis for axis in axes_of(facts, invariants.mask)[-1:] if isinstance(axis, str)] if invariants.mask else []
    )

    def drawbacks(case: Case) -> Iterator[int]:
        dims = case.dims
        yield is_forbidden(case)
        yield sum(dims.get(name, ROWS) < 2 for name in invariants.batch)
        yield sum(dims.get(name, _LENGTH) < 2 for name in lengths)
        yield sum(size < 2 for size in dims.values())  # An axis of one hides a mix-up of axes.
        yield sum(dims.get(name, _LENGTH) < _LONG_ENOUGH for name in lengths)
        yield math.prod(filter(None, dims.values()))

    dims = min(cases, key=lambda case: tuple(drawbacks(case))).dims
    wished = dict.fromkeys(lengths, _LENGTH) | dict.fromkeys(invariants.batch, ROWS)
    if space and (raised := {name: size for name, size in wished.items() if name in unsized}):
        with suppress(ExpressionError):
            dims = space.complete(space.choice_of(dims) | raised) or dims
    return Case(INVARIANTS_JOB, dims)
