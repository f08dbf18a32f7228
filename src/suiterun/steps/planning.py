"""`steps`: which outputs become which inputs, and how a decoder starts."""

import itertools
import re
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from suiterun.errors import Place, unknown
from suiterun.graph import decoders
from suiterun.graph.decoders import CACHE_POSITIONS, MASK, POSITIONS, SCORES, TOKENS, USES_CACHE
from suiterun.graph.facts import Facts, Model
from suiterun.graph.opening import outline_of
from suiterun.inputs.rules import InputRules
from suiterun.spec.inputs import Decoding, InputRule, Steps
from suiterun.spec.space import Dimension
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import StepKeys
from suiterun.tensors.types import ValueType

_USUAL_BATCH, _USUAL_PROMPT = 2, 4
_NOT_CARRIED = "none"


def plan_steps(keys: StepKeys, place: Place, facts: Facts, rules: InputRules, diagnostics: Diagnostics) -> Steps:
    """Plans a model's steps, and changes `rules` so that a decoder starts with an empty cache. Raises Reported."""
    problems = len(diagnostics.problems)
    named = _named_carry(keys.carry, facts, diagnostics) if keys.carry else decoders.usual_carry(facts)
    carry = {output: name for output, name in named.items() if name != _NOT_CARRIED or name in facts.required}
    declined = named.keys() - carry.keys()
    if not carry and len(diagnostics.problems) == problems:
        usual = f"{TOKENS}, {SCORES}, past_key_values.* and present.*"
        diagnostics.add(place, f"steps: this is no usual decoder, with {usual}; name its `carry`")
    for output, name in carry.items():
        if misfit := _misfit(facts.outputs[output], facts.inputs[name]):
            diagnostics.add(place, _cannot_carry(output, facts.outputs[output], name, facts, misfit))
    if carry and len(diagnostics.problems) == problems:
        for words in itertools.islice(_uncarried(facts, carry, declined), 1):
            diagnostics.add(place, words)
    decodes = decoders.takes_and_gives_tokens(facts) and TOKENS not in carry.values()
    if decodes and isinstance(length := rules.rules[TOKENS].shape[1], int) and length != 1:
        diagnostics.add(place, f"steps: {TOKENS} takes exactly {length} tokens, but each later step gives it one")
    if len(diagnostics.problems) > problems:
        raise Reported
    if decodes:
        return Steps(keys.count, carry, _start_decoder(facts, carry, rules), may_grow=False)
    keeps_shape = (_fixed_by_names(facts.outputs[output], facts.inputs[name]) for output, name in carry.items())
    return Steps(keys.count, carry, None, may_grow=not all(keeps_shape))


def _named_carry(given: dict[str, Placed[str]], facts: Facts, diagnostics: Diagnostics) -> dict[str, str]:
    """Resolves `carry` to pairs of names. An exact name wins, and then the last glob."""
    carry: dict[str, str] = {}
    for pattern in sorted(given, key=lambda pattern: pattern in facts.outputs):
        written = given[pattern]
        pairs = dict(_pairs(pattern, written.value, facts))
        if not pairs:
            diagnostics.add(written.place, f"carry: {unknown('output', pattern, facts.outputs)}")
        if missing := [name for name in pairs.values() if name not in (*facts.required, _NOT_CARRIED)]:
            diagnostics.add(written.place, f"carry: {unknown('input', missing[0], facts.required)}")
            continue
        carry |= pairs
    givers: dict[str, str] = {}
    for output, name in carry.items():
        if name != _NOT_CARRIED and givers.setdefault(name, output) != output:
            diagnostics.add(written.place, f"carry: both {givers[name]} and {output} would become {name}")
            break
    return carry


def _uncarried(facts: Facts, carry: dict[str, str], declined: Collection[str]) -> Iterator[str]:
    """A state that is not carried stays as it began, so no step would test it."""
    taken = {*carry.values(), CACHE_POSITIONS, USES_CACHE}
    free = [name for name in facts.required if name not in taken]
    for output, kind in facts.outputs.items():
        for name in free if output not in carry and output not in declined else ():
            if decoders.look_like_one_state(output, name) and not _misfit(kind, facts.inputs[name]):
                yield (
                    f"steps: the output {output} looks like the next {name}, but is not carried; "
                    f"give it under `carry`, as `{_NOT_CARRIED}` if it is no state"
                )


def _pairs(pattern: str, template: str, facts: Facts) -> Iterator[tuple[str, str]]:
    if pattern in facts.outputs:
        yield pattern, template
        return
    wildcards = re.split(r"([*?])", pattern)
    expression = "".join({"*": "(.*)", "?": "(.)"}.get(part) or re.escape(part) for part in wildcards)
    for output in facts.outputs:
        if found := re.fullmatch(expression, output, re.DOTALL):
            yield output, _filled(template, iter(found.groups()))


def _filled(template: str, texts: Iterator[str]) -> str:
    return re.sub(r"[*?]", lambda wildcard: next(texts, wildcard[0]), template)


def _misfit(output: ValueType, taken: ValueType) -> str | None:
    if output.wrappers != taken.wrappers or len({output.dtype, taken.dtype} - {None}) > 1:
        return "types"
    if output.shape is None or taken.shape is None:
        return None
    sizes = zip(output.shape, taken.shape, strict=False)
    differ = any(isinstance(given, int) and isinstance(needed, int) and given != needed for given, needed in sizes)
    return "shapes" if differ or len(output.shape) != len(taken.shape) else None


def _cannot_carry(output: str, kind: ValueType, name: str, facts: Facts, misfit: str) -> str:
    sides = f"the output {output} ({kind}) cannot become the input {name} ({facts.inputs[name]})"
    return f"carry: {sides}: the {misfit} differ"


def _fixed_by_names(output: ValueType, taken: ValueType) -> bool:
    return taken.shape is not None and None not in taken.shape and output.shape == taken.shape


def inferred_misfits(steps: Steps, model: Model, rules: dict[str, InputRule], dims: dict[str, int]) -> Iterator[str]:
    """Yields the carried outputs that do not fit their inputs, where only shape inference shows that."""
    inferred = outline_of(model).shapes_at({name: rule.sizes(dims) for name, rule in rules.items()})
    for output, name in steps.carry.items():
        kind = replace(model.facts.outputs[output], shape=inferred.get(output))
        if misfit := _misfit(kind, model.facts.inputs[name]):
            yield _cannot_carry(output, kind, name, model.facts, misfit)


def _start_decoder(facts: Facts, carry: dict[str, str], inputs: InputRules) -> Decoding:
    rules, pasts = inputs.rules, [name for name in carry.values() if name not in (MASK, POSITIONS)]
    batch, prompt = rules[TOKENS].shape
    growing = {name: axis for name in pasts if (axis := decoders.growing_axis(facts, name)) is not None}
    counted = tuple(name for name in (POSITIONS, CACHE_POSITIONS) if name in rules and not rules[name].given)

    def tie(name: str, axis: int, size: int | str) -> None:
        shape = list(rules[name].shape)
        if -len(shape) <= axis < len(shape) and isinstance(own := shape[axis], str) and own != size:
            inputs.superseded.add(own)
            shape[axis] = size
            rules[name] = replace(rules[name], shape=tuple(shape))

    for name in [name for name in (MASK, POSITIONS, CACHE_POSITIONS) if name in rules]:
        tie(name, -1, prompt)
        tie(name, -2, batch)
    for name, axis in growing.items():
        own = rules[name].shape[axis]
        tie(name, axis, empty := own if isinstance(own, str) and own not in (batch, prompt) else f"{name}.{axis}")
        inputs.emptied.add(empty)
    for name in pasts:
        if batch not in rules[name].shape:
            tie(name, 0, batch)
    for name, value in {MASK: 1, USES_CACHE: 0, **dict.fromkeys([*pasts, *counted], 0)}.items():
        if name in rules and not rules[name].given:
            rules[name] = replace(rules[name], kind="fill", argument=value, given=True)
    usual = {axis: _USUAL_PROMPT for rule in rules.values() for axis in rule.shape if "seq" in str(axis)}
    usual |= {batch: _USUAL_BATCH, prompt: 1 if decoders.gives_one_token(facts) else _USUAL_PROMPT}
    inputs.usual.update({axis: (size,) for axis, size in usual.items() if isinstance(axis, str)})
    mask_is_free = MASK in rules and not isinstance((facts.inputs[MASK].shape or (None,))[-1], int)
    return Decoding(counted, mask_grows=bool(growing) and mask_is_free)


def spans_over_steps(
    steps: Steps, facts: Facts, inputs: InputRules, first: dict[str, Dimension]
) -> dict[str, Dimension]:
    """What a compiler must be ready for, given the sizes of the first step."""
    if not steps.decoding:
        return first
    prompt = inputs.rules[TOKENS].shape[1]
    longest = (first[prompt].high if isinstance(prompt, str) else prompt) + steps.count - 1
    spans = first | dict.fromkeys(inputs.emptied, Dimension(0, longest))
    mask_axis = (facts.inputs[MASK].shape or ())[-1:] if steps.decoding.mask_grows else ()
    return spans | {axis: Dimension(1, longest) for axis in (prompt, *mask_axis) if isinstance(axis, str)}
