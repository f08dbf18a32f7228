"""A job's tolerances and checks, from the suite's keys and the model's outputs."""

import dataclasses
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from suiterun import globs
from suiterun.compare.properties import AxisBounds, Properties
from suiterun.compare.tolerance import COUNTED_KEYS, Tolerance, main_output
from suiterun.errors import InputError, some
from suiterun.graph.facts import Facts
from suiterun.plan.cases import Cases
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.key_table import Placed, given_keys
from suiterun.suite.keys import EVERY_MODEL, ModelSettings, ToleranceKeys
from suiterun.suite.targets import Target

_FIGURES = ("rtol", "atol", "cosine", "snr_db", *COUNTED_KEYS)


class JobTolerances(NamedTuple):
    by_output: dict[str, Tolerance]
    general: Tolerance
    ranked: str | None = None  # The output whose best entries are counted.
    suits_any_model: bool = False  # Nothing in it depends on the model's outputs.

    @classmethod
    def alike(cls, general: Tolerance, facts: Facts) -> "JobTolerances":
        return cls(dict.fromkeys(facts.outputs, general), general, suits_any_model=True)

    @property
    def by_rank(self) -> bool:
        return self.ranked is not None and self.by_output[self.ranked].by_rank

    @property
    def is_counted(self) -> bool:
        """Whether some output is judged over all of a job's answers, and not value by value."""
        return self.by_rank or any(own.is_unjudged for own in self.by_output.values())


def tolerances_for(
    facts: Facts,
    settings: ModelSettings,
    stored: dict[str, float],
    target: Target,
    on_target: ToleranceKeys | None,
    diagnostics: Diagnostics,
) -> JobTolerances:
    """Resolves these layers, of which the later wins: `defaults`, the `stored` files, the target and the model."""
    defaults: list[ToleranceKeys] = []
    later = [on_target] if on_target else []
    for keys in settings.layers:
        if keys.tolerance:
            is_default = keys.scope == EVERY_MODEL and not keys.is_override
            (defaults if is_default else later).append(
                dataclasses.replace(keys.tolerance, knows_target=keys.is_override)
            )
    layers = [*defaults, ToleranceKeys(rtol=stored.get("rtol"), atol=stored.get("atol")), *later]
    for layer in layers:
        diagnostics.expect_keys("output", layer.outputs, facts.outputs)
        for mask in filter(None, [layer.mask, *(own.value.mask for own in layer.outputs.values())]):
            diagnostics.expect("mask input", mask, facts.required)
    return _for_each_output(facts, settings, layers, target, diagnostics)


def _for_each_output(
    facts: Facts, settings: ModelSettings, layers: list[ToleranceKeys], target: Target, diagnostics: Diagnostics
) -> JobTolerances:
    precisions = settings.precision or "fp32", target.precision
    has_labels = settings.samples is not None and settings.samples.has_labels
    ranks = has_labels or any(_counts_ranks(given_keys(layer)) for layer in layers)
    if not ranks and not any(layer.outputs or layer.mask for layer in layers):
        return JobTolerances.alike(resolve(None, layers, *precisions), facts)
    absent: dict[str, Any] = dict.fromkeys(COUNTED_KEYS)
    unranked = [dataclasses.replace(layer, **absent) for layer in layers]
    general = resolve(None, unranked, *precisions)
    by_output = {name: resolve(name, unranked, *precisions) for name in facts.outputs}
    try:
        ranked = _ranked_output(by_output, ranks)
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
    return JobTolerances(by_output, general, ranked)


def resolve(output: str | None, layers: Sequence[ToleranceKeys], of_model: str, of_target: str) -> Tolerance:
    """Returns one output's tolerance, given the precisions of the model and of the target.

    General keys apply first, and then those that name the output. Within each of the two, the later layer wins.
    Only a layer that knows the target may go tighter than the default on a target with reduced precision.
    """
    tolerance, is_reduced = Tolerance.for_precisions(of_model, of_target), of_target != "fp32"
    for layer in layers:
        tolerance = _with_keys(tolerance, layer, is_reduced and not layer.knows_target)
    for layer in _layers_naming(output, layers) if output is not None else ():
        is_floored = is_reduced and not layer.knows_target
        if layer.mode == "values":
            tolerance = _with_keys(tolerance, layer, is_floored)
            tolerance = replace(tolerance, mode="values", by_name=tolerance.by_name | _figures_in(layer))
        elif layer.mode == "exact" and is_floored:
            tolerance = replace(tolerance, rtol=None, atol=None, floored=(), by_name={})
            tolerance = replace(tolerance, mode="values", elementwise=True, measured=None)
        else:
            tolerance = replace(tolerance, mode=layer.mode, measured=None)
    return tolerance


def _layers_naming(output: str, layers: Sequence[ToleranceKeys]) -> list[ToleranceKeys]:
    """Returns what the layers say of this output under `outputs`: by a glob first, and then by its exact name."""
    by_glob: list[ToleranceKeys] = []
    by_name: list[ToleranceKeys] = []
    for layer in layers:
        if (key := globs.key_for(output, layer.outputs)) is not None:
            own = dataclasses.replace(layer.outputs[key].value, knows_target=layer.knows_target)
            (by_name if key == output else by_glob).append(own)
    return by_glob + by_name


def _with_keys(tolerance: Tolerance, keys: ToleranceKeys, is_floored: bool) -> Tolerance:
    figures = _figures_in(keys)
    bounds, by_rank = figures.keys() & {"rtol", "atol"}, not figures.keys().isdisjoint({*COUNTED_KEYS} - {"top"})
    if bounds:
        floored = {*tolerance.floored, *bounds} if is_floored else set(tolerance.floored) - bounds
        tolerance = replace(tolerance, elementwise=True, measured=keys.measured, floored=tuple(sorted(floored)))
    elif "cosine" in figures or "snr_db" in figures or keys.measured is not None or by_rank:
        tolerance = replace(tolerance, elementwise=False, measured=keys.measured)
    mask = keys.mask.value if keys.mask else tolerance.mask
    return replace(tolerance, mask=mask, by_rank=by_rank or tolerance.by_rank, **figures)


def _figures_in(keys: ToleranceKeys) -> dict[str, Any]:
    return {name: value for name, value in given_keys(keys).items() if name in _FIGURES}


def _counts_ranks(figures: Container[str]) -> bool:
    return any(name in figures for name in COUNTED_KEYS)


def _ranked_output(by_output: dict[str, Tolerance], is_wanted: bool) -> str | None:
    """Chooses the output whose best entries are counted. Raises InputError."""
    compared = [name for name, own in by_output.items() if own.mode == "values"]
    named = [name for name in compared if _counts_ranks(by_output[name].by_name)]
    if len(named) > 1:
        raise InputError(f"`agree`, `kl` and the like hold for one output, but are given for {some(named)}")
    if named or not is_wanted:
        return named[0] if named else None
    if main := main_output(compared):
        return main
    raise InputError(
        f"which output holds the classes' scores, or is to be measured ({some(compared) or 'none is compared'})? "
        "Give it `agree`, `kl` or the like under the tolerance's `outputs`"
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
