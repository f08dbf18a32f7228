"""A job's tolerances and checks, from the suite's keys and the model's outputs."""

from typing import NamedTuple

from msgspec.structs import replace

from suiterun import globs
from suiterun.errors import InputError, some
from suiterun.models.facts import Facts
from suiterun.models.tolerance_files import StoredTolerance
from suiterun.plan.cases import Cases
from suiterun.plan.diagnostics import Diagnostics, Reported
from suiterun.suite.keys import EVERY_MODEL, GivenTolerance, ModelSettings, Placed
from suiterun.suite.targets import Target
from suiterun.values.properties import AxisBounds, Properties
from suiterun.values.tolerance import Layer, Tolerance, ToleranceKeys, resolve


class Tolerances(NamedTuple):
    by_output: dict[str, Tolerance]
    general: Tolerance
    tightened: bool = False  # The stored values that may only tighten were used.
    ranked: str | None = None  # The output whose best entries are counted.
    suits_any_model: bool = False  # Nothing in it depends on the model's outputs.

    @classmethod
    def alike(cls, general: Tolerance, facts: Facts) -> "Tolerances":
        return cls(dict.fromkeys(facts.outputs, general), general, suits_any_model=True)

    @property
    def by_rank(self) -> bool:
        return self.ranked is not None and self.by_output[self.ranked].by_rank


def tolerances_for(
    facts: Facts,
    settings: ModelSettings,
    stored: StoredTolerance,
    target: Target,
    on_target: GivenTolerance | None,
    diagnostics: Diagnostics,
) -> Tolerances:
    def checked(given: GivenTolerance, knows_target: bool) -> Layer:
        for name in given.outputs:
            diagnostics.expect("output", name, facts.outputs)
        for name in given.masks:
            diagnostics.expect("mask input", name, facts.required)
        return Layer(given.keys, knows_target)

    defaults: list[Layer] = []
    later = [checked(on_target, True)] if on_target else []
    for keys in settings.layers:
        if keys.tolerance:
            is_default = keys.scope == EVERY_MODEL and not keys.is_override
            (defaults if is_default else later).append(checked(keys.tolerance, keys.is_override))
    defaults.append(Layer(_stored_keys(stored.given), False))
    if stored.tightening:
        cap = Layer(_stored_keys(stored.tightening), False, only_tightens=True)
        capped = _resolved(facts, settings, [*defaults, cap, *later], target, diagnostics)
        types = {name: kind.dtype or "float32" for name, kind in facts.outputs.items()}
        if all(tolerance.caps_only_tighten(types[name]) for name, tolerance in capped.by_output.items()):
            return capped._replace(tightened=True)
    return _resolved(facts, settings, defaults + later, target, diagnostics)


def _stored_keys(values: dict[str, float]) -> ToleranceKeys:
    return ToleranceKeys(rtol=values.get("rtol"), atol=values.get("atol"))


def _resolved(
    facts: Facts, settings: ModelSettings, layers: list[Layer], target: Target, diagnostics: Diagnostics
) -> Tolerances:
    precisions = settings.precision or "fp32", target.precision
    has_labels = settings.samples is not None and "labels" in settings.samples.paths
    if not has_labels and not any(layer.keys.outputs or layer.keys.mask or layer.keys.ranks for layer in layers):
        return Tolerances.alike(resolve(None, layers, *precisions), facts)
    unranked = [layer._replace(keys=layer.keys.without_ranks()) for layer in layers]
    general = resolve(None, unranked, *precisions)
    by_output = {name: resolve(name, unranked, *precisions) for name in facts.outputs}
    try:
        ranked = _ranked_output(by_output, has_labels or any(layer.keys.ranks for layer in layers))
    except InputError as error:
        diagnostics.add(settings.place_of("tolerance", "samples"), str(error))
        raise Reported from None
    if ranked:
        by_output[ranked] = resolve(ranked, layers, *precisions)
    by_output = {name: _aligned(own, name, facts) for name, own in by_output.items()}
    aligned = {tolerance.mask for tolerance in by_output.values() if tolerance.mask_axes}
    for mask in {tolerance.mask for tolerance in by_output.values()} - aligned:
        if mask in facts.inputs:
            words = f"mask: no output has the dimension names of {mask} ({facts.inputs[mask]})"
            diagnostics.add(settings.place_of("tolerance"), words)
    return Tolerances(by_output, general, ranked=ranked)


def _ranked_output(by_output: dict[str, Tolerance], is_wanted: bool) -> str | None:
    """`by_output` has only the `agree`, `accuracy` and `top` that stand under `outputs`. Raises InputError."""
    compared = [name for name, own in by_output.items() if own.mode == "values"]
    named = [name for name in compared if by_output[name].integers.ranks]
    if len(named) > 1:
        raise InputError(f"`agree`, `accuracy` and `top` hold for one output, but are given for {some(named)}")
    if named or not is_wanted:
        return named[0] if named else None
    if len(compared) == 1 or "logits" in compared:
        return "logits" if "logits" in compared else compared[0]
    raise InputError(
        f"which output holds the classes' scores ({some(compared) or 'none is compared'})? "
        "Give it `agree`, `accuracy` or `top` under the tolerance's `outputs`"
    )


def _aligned(tolerance: Tolerance, output: str, facts: Facts) -> Tolerance:
    """Finds each of the mask's axes in the output: by name, or for a fixed size by its place."""
    mask = facts.inputs.get(tolerance.mask or "")
    shape, axes = facts.outputs[output].shape or (), []
    for index, axis in enumerate(mask.shape or () if mask else ()):
        places = [place for place, other in enumerate(shape) if other == axis and place not in axes]
        if not isinstance(axis, str):
            places = [place for place in places if place == index]
        if not places:
            return tolerance
        axes.append(places[0])
    return replace(tolerance, mask_axes=tuple(axes))


def checks_for(facts: Facts, settings: ModelSettings, cases: Cases, diagnostics: Diagnostics) -> dict[str, Properties]:
    given = settings.checks
    if not given:
        return {}
    for layer in settings.layers:
        diagnostics.expect_keys("output", layer.checks, facts.outputs)
    keys = {name: key for name in facts.outputs if (key := globs.key_for(name, given)) is not None}
    for key in set(keys.values()):
        _check_properties(key, given[key], cases, diagnostics)
    return {name: given[key].value for name, key in keys.items() if given[key].value != Properties(finite=False)}


def _check_properties(key: str, given: Placed[Properties], cases: Cases, diagnostics: Diagnostics) -> None:
    axes = given.value.shape or ()
    spans = [axis for axis in axes if isinstance(axis, AxisBounds)]
    for low, high in [given.value.range or (0, 0), *spans]:
        if low > high:
            diagnostics.add(given.place, f"checks of {key}: min ({low}) is above max ({high})")
    for axis in axes:
        for name in cases.dimensions.names_in(axis, given.place) if isinstance(axis, str) else ():
            diagnostics.expect_dimension(name, given.place, cases.dimensions.used)
