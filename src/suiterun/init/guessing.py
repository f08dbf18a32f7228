"""Chooses the keys under which a model with no suite runs and tests something."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from suiterun.compare.positions import same_bits
from suiterun.errors import some
from suiterun.graph import decoders
from suiterun.graph.baked_batch import baked_batch
from suiterun.graph.facts import Facts, axes_of
from suiterun.graph.opening import outline_of
from suiterun.init.size_search import DimensionRole, SizeSearch, TiedDimensions
from suiterun.init.sweeps import as_dims, as_sweep, is_plain_name, limits_in_words
from suiterun.init.tryout import CannotTry, Tryout
from suiterun.plan.cases import Cases
from suiterun.spec.space import Sizes
from suiterun.suite.diagnostics import Reported
from suiterun.tensors.types import is_float, is_integer

_STEPS = 8
_MOST_KNOBS = 4
_ROWS_FOR_TREES = 500


class Guess(Struct, frozen=True):
    keys: dict[str, Any]  # As a suite writes them.
    notes: list[str] = []
    has_run: bool = True  # The model has run under them.


def guess_keys(tryout: Tryout) -> Guess:
    facts = tryout.model.facts
    lengths = _length_rules(facts) | _divisor_rules(tryout)
    plain: dict[str, Any] = {"inputs": lengths | _position_rule(facts), "dims": _total_length(facts)}
    try:
        for keys in ({"inputs": lengths, "steps": steps} for steps in _ways_to_decode(facts)):
            with suppress(Reported):
                if guess := _with_sizes(tryout, keys):
                    return guess
        if guess := _with_sizes(tryout, plain):
            return guess
        why = f"it ran at none of the sizes that were tried: {tryout.first_refusal or 'it gave nothing finite'}"
    except CannotTry as error:
        why = f"the default reference cannot run it: {error}"
    start = _search(tryout, tryout.cases_under(plain)).start
    return Guess(
        plain | {"dims": start | plain["dims"]}, [f"TO SET: these sizes are guesses, since {why}"], has_run=False
    )


def _with_sizes(tryout: Tryout, keys: dict[str, Any]) -> Guess | None:
    cases = tryout.cases_under(keys)
    search, notes = _search(tryout, cases), list[str]()
    assert cases.space
    first = cases.space.complete(search.start) or {}
    baked = baked_batch(tryout.model, {name: rule.sizes(first) for name, rule in cases.inputs.rules.items()})
    if not search.find_start((2, baked.size, 1) if baked else (2, 1)):
        return None
    groups = search.groups()
    dims = {name: sizes for group in groups for name, sizes in as_dims(group)} | keys.get("dims", {})
    notes += () if tryout.has_given_up else limits_in_words(groups, search)
    if cases.inputs.uses.splits:  # Trees are quick, and each row reaches only one leaf of each.
        dims |= {group.names[0]: [*group.sizes, _ROWS_FOR_TREES] for group in groups if _is_free_batch(group, search)}
    if baked and dims.get(baked.dimension) == baked.size:  # That is a fault, which a green suite would hide.
        dims[baked.dimension] = sorted({1, 2, baked.size})
        notes.append(f"This will fail, because {baked}.")
    guess = Guess(keys | {"dims": dims} | ({"sweep": sweep} if (sweep := as_sweep(groups)) else {}), notes)
    start = cases.space.complete(search.start) or {}
    if tryout.model.facts.random:
        return _without_noise(tryout, guess, start)
    return (
        _by_shape_alone(guess, chaotic, tryout) if (chaotic := tryout.chaotic_outputs(cases.inputs, start)) else guess
    )


def _by_shape_alone(guess: Guess, outputs: tuple[str, ...], tryout: Tryout) -> Guess:
    note = (
        f"Rounding alone changes {some(outputs)} beyond recognition, so only its shape is compared, and its values "
        "must be finite. With real `samples`, try again without `tolerance`."
    )
    kinds = tryout.model.facts.outputs
    finite = {name: {"finite": True} for name in outputs if is_float(kinds[name].dtype or "")}
    keys = {"tolerance": {"outputs": dict.fromkeys(outputs, "shape")}, "checks": finite, "values": []}
    return Guess(guess.keys | keys, [*guess.notes, note])


def _is_free_batch(group: TiedDimensions, search: SizeSearch) -> bool:
    return group.is_range and len(group.names) == 1 and search.role(group.names[0]) == "batch"


def _search(tryout: Tryout, cases: Cases) -> SizeSearch:
    assert cases.space
    facts, free = tryout.model.facts, cases.space.dimensions
    roles: dict[str, DimensionRole] = {}
    for rule in cases.inputs.rules.values():
        for index, axis in enumerate(rule.shape):
            if isinstance(axis, str) and axis in free and roles.get(axis) != "batch":
                roles[axis] = _role_of(axis, index, len(rule.shape), facts)
    roles |= {name: _role_of(name, 1, 1, facts) for name in free if name not in roles}
    fixed = {name: 3 for name, role in roles.items() if role == "side" and "chan" in name.lower()}
    if roles:
        fixed |= {name: size for name, size in outline_of(tryout.model).fixed_sizes().items() if name in roles}
    return SizeSearch(roles, fixed, lambda sizes: tryout.runs(cases, sizes))


def _role_of(name: str, index: int, rank: int, facts: Facts) -> DimensionRole:
    if "past" in name.lower():
        return "past"
    if "batch" in name.lower() or (index == 0 and not re.search("seq|len|time|token", name, re.IGNORECASE)):
        return "batch"
    convolves = any("Conv" in operator for operator in facts.operators)
    return "side" if convolves and (rank == 4 or re.search("height|width", name, re.IGNORECASE)) else "length"


def _ways_to_decode(facts: Facts) -> Iterator[Any]:
    if decoders.usual_carry(facts):
        yield _STEPS
    elif decoders.takes_and_gives_tokens(facts):
        pasts = [name.replace("present", "past", 1) for name in facts.outputs if name.startswith("present")]
        if pasts and set(pasts) <= set(facts.required):
            yield {"count": _STEPS, "carry": {"present*": "past*"}}


def _cache_length(facts: Facts) -> str | None:
    """The dimension that counts the tokens in a decoder's cache."""
    axes = (axis for name in facts.required if name != decoders.MASK for axis in axes_of(facts, name))
    return next((str(axis) for axis in axes if "past" in str(axis).lower() and is_plain_name(str(axis))), None)


def _total_length(facts: Facts) -> dict[str, str]:
    """Ties the length of a decoder's mask to its cache and its new tokens."""
    past = _cache_length(facts)
    if not past or not {decoders.MASK, decoders.TOKENS} <= set(facts.required):
        return {}
    [total], [new] = (axes_of(facts, name)[-1:] or [0] for name in (decoders.MASK, decoders.TOKENS))
    are_apart = all(isinstance(axis, str) and is_plain_name(axis) for axis in (total, new)) and total not in (
        new,
        past,
    )
    return {str(total): f"{past} + {new}"} if are_apart else {}


def _position_rule(facts: Facts) -> dict[str, Any]:
    past = _cache_length(facts)
    return {decoders.POSITIONS: {"arange": past}} if past and decoders.POSITIONS in facts.required else {}


def _length_rules(facts: Facts) -> dict[str, Any]:
    """Ties an input like `input_lengths` to its dimension. Nothing raises when the two differ."""
    counted = [axes[1] for name in facts.required if len(axes := axes_of(facts, name)) > 1 and isinstance(axes[1], str)]
    whole = [name for name in facts.required if is_integer(facts.inputs[name].dtype or "")]
    lengths = [name for name in whole if re.search("len(gth)?s?$", name)]
    return {name: {"fill": counted[0]} for name in lengths if counted and is_plain_name(counted[0])}


def _divisor_rules(tryout: Tryout) -> dict[str, Any]:
    """Sets a lone float that divides, such as a speed or a temperature, to 1. Near 0 it would blow all else up."""
    inputs = tryout.model.facts.inputs
    knobs = [name for name, kind in inputs.items() if kind.shape in ((), (1,)) and is_float(kind.dtype or "")]
    uses = [use for use in tryout.uses().ruled if use.op == "Div"] if knobs else []
    divisors = {route.input for use in uses for route in use.operands[use.position].routes}
    return {name: {"fill": 1} for name in knobs if name in divisors and name in tryout.model.facts.required}


def _without_noise(tryout: Tryout, guess: Guess, dims: Sizes) -> Guess:
    """Silences a random model by setting as few float inputs to 0 as it can. One usually scales the noise."""
    facts = tryout.model.facts
    shapes = {name: facts.inputs[name].shape for name in facts.required if is_float(facts.inputs[name].dtype or "")}
    knobs = {name: shape for name, shape in shapes.items() if shape in [(), *((size,) for size in range(1, 9))]}
    number = sum(int(shape[0] or 1) if shape else 1 for shape in knobs.values())
    settings = sorted(itertools.product((1, 0), repeat=number), key=sum, reverse=True) if number <= _MOST_KNOBS else []
    for values in [None, *map(iter, settings)]:
        rules = {
            name: {"value": [next(values) for _ in range(int(shape[0] or 1))] if shape else next(values)}
            for name, shape in knobs.items()
            if values
        }
        keys = guess.keys | {"inputs": guess.keys["inputs"] | rules}
        inputs = tryout.cases_under(keys).inputs
        if (first := tryout.outputs(inputs, dims)) and all(
            same_bits(tryout.outputs(inputs, dims), first) for _ in "ab"
        ):
            said = (
                [f"It has random operators, and repeats itself with these values for {some(rules)}."] if rules else []
            )
            return Guess(keys, guess.notes + said)
    note = "It has random operators, so it is only run and checked. To compare it, zero its noise under `inputs`."
    finite = {name: {"finite": True} for name, kind in facts.outputs.items() if is_float(kind.dtype or "")}
    return Guess(guess.keys | {"reference": "none", "checks": finite, "values": []}, [*guess.notes, note])
