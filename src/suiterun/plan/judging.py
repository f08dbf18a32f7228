"""A job's tolerances and checks, from the suite's keys and the model's outputs."""

from typing import Any

from msgspec.structs import replace

from suiterun import globs
from suiterun.models.facts import Facts
from suiterun.models.tolerance_files import StoredTolerance
from suiterun.plan.cases import Cases
from suiterun.plan.settings import EVERY_MODEL, Mistakes, Settings
from suiterun.suite.document import Mapping, plain, text
from suiterun.suite.targets import Target
from suiterun.values.tolerance import Layer, Tolerance, resolve


def tolerances_for(
    facts: Facts,
    settings: Settings,
    stored: StoredTolerance,
    target: Target,
    on_target: Mapping | None,
    mistakes: Mistakes,
) -> tuple[dict[str, Tolerance], Tolerance, bool]:
    """One for each output, the general one, and whether the stored values that may only tighten were used."""
    written = [(layer.scope, given, layer.override) for layer, given in settings.each("tolerance")]
    defaults = [entry for entry in written if entry[0] == EVERY_MODEL and not entry[2]]
    later = [entry for entry in written if entry[0] != EVERY_MODEL or entry[2]]
    if on_target:
        later.insert(0, (EVERY_MODEL, on_target, True))
    layers = [_layer(facts, *entry, mistakes) for entry in defaults + later]
    layers.insert(len(defaults), Layer(stored.given, False))
    if stored.tightening:
        capped = [*layers[: len(defaults) + 1], Layer(stored.tightening, False, True), *layers[len(defaults) + 1 :]]
        resolved, general = _resolved(facts, settings, capped, target, mistakes)
        if all(rule.caps_only_tighten(facts.outputs[name].dtype or "float32") for name, rule in resolved.items()):
            return resolved, general, True
    return *_resolved(facts, settings, layers, target, mistakes), False


def _resolved(
    facts: Facts, settings: Settings, layers: list[Layer], target: Target, mistakes: Mistakes
) -> tuple[dict[str, Tolerance], Tolerance]:
    precisions = settings.get("precision", "fp32"), target.precision
    general = resolve(None, layers, *precisions)
    if not any("outputs" in layer.keys or "mask" in layer.keys for layer in layers):
        return dict.fromkeys(facts.outputs, general), general
    resolved = {name: _aligned(resolve(name, layers, *precisions), name, facts) for name in facts.outputs}
    for mask in {tolerance.mask for tolerance in resolved.values()} & facts.inputs.keys():
        if not any(tolerance.mask == mask and tolerance.mask_axes for tolerance in resolved.values()):
            mistakes.add(
                settings.places.get("tolerance", settings.place),
                f"mask: no output has the dimension names of {mask} ({facts.inputs[str(mask)]})",
            )
    return resolved, general


def _layer(facts: Facts, scope: str, given: Mapping, knows_target: bool, mistakes: Mistakes) -> Layer:
    keys = plain(given)
    outputs = given.get("outputs", {})
    for name in outputs:
        mistakes.expect(scope, "output", name, outputs.places[name], facts.outputs)
    for written, copy in [(given, keys), *((outputs[name], keys["outputs"][name]) for name in outputs)]:
        if isinstance(written, Mapping) and "mask" in written:
            copy["mask"] = text(written["mask"])
            mistakes.expect(scope, "mask input", copy["mask"], written.places["mask"], facts.required)
    return Layer(keys, knows_target)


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


def checks_for(facts: Facts, settings: Settings, cases: Cases, mistakes: Mistakes) -> dict[str, dict[str, Any]]:
    if "checks" not in settings:
        return {}
    given = settings["checks"]
    mistakes.expect_keys(settings, "checks", "output", facts.outputs)
    keys = {name: key for name in facts.outputs if (key := globs.key_for(name, given)) is not None}
    for key in set(keys.values()):
        wanted, place = given[key], given.places[key]
        spans = [(axis.get("min", 0), axis.get("max")) for axis in wanted.get("shape", ()) if isinstance(axis, dict)]
        for low, high in [wanted.get("range", (0, 0)), *spans]:
            if high is not None and low > high:
                mistakes.add(place, f"checks of {key}: min ({text(low)}) is above max ({text(high)})")
        for expression in filter(lambda axis: isinstance(axis, str), wanted.get("shape", ())):
            for name in cases.dimensions.names_in(expression, place):
                mistakes.expect(f"{settings.scope_of('checks', key)} ", "dimension", name, place, cases.dimensions.used)
    found = {name: plain(given[key]) for name, key in keys.items()}
    return {name: wanted for name, wanted in found.items() if wanted != {"finite": False}}
