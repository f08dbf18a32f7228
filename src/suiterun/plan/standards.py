"""What a model is held to on a target, in figures that two nights can compare."""

import math
from collections.abc import Iterator

from suiterun.plan.jobs import JobSpec
from suiterun.results import Allowed, Standard
from suiterun.suite.key_table import keys_in
from suiterun.suite.keys import ModelKeys, ModelSettings
from suiterun.values.tolerance import Tolerance

_USUAL = Tolerance()


def standard_of(spec: JobSpec, settings: ModelSettings) -> Standard:
    """The file is named as the suite writes it, since agents have different workspaces."""
    source = (settings.reference.source if settings.reference else None) or settings.previous
    written = source.path if source else settings.data
    return Standard(
        reference_file=written.value if written else "",
        reference_digest=spec.reference.model.digest[:16] if spec.reference and spec.variant else "",
        tolerances={name: _allowed(own) for name, own in spec.tolerances.items() if own != _USUAL},
        limits={key: value for key, value in (_written(settings) | dict(_limits(spec))).items() if value is not None},
    )


def _allowed(tolerance: Tolerance) -> Allowed:
    if tolerance.mode != "values":
        return Allowed(mode=tolerance.mode)
    return Allowed(
        is_default=tolerance.is_default,
        rtol=tolerance.bound("rtol", tolerance.base) if tolerance.elementwise else None,
        atol=tolerance.bound("atol", tolerance.base) if tolerance.elementwise else None,
        measured=tolerance.measured,
        cosine=tolerance.cosine,
        snr_db=tolerance.snr_db,
        agree=tolerance.agree,
        accuracy=tolerance.accuracy,
        top=tolerance.top if tolerance.by_rank else None,
        mask=tolerance.mask if tolerance.mask_axes else None,
    )


def _written(settings: ModelSettings) -> dict[str, float | None]:
    """Returns each key that is a limit and a plain number. `_limits` gives the others, and those with defaults."""
    limits = {name: getattr(settings, name) for name, key in keys_in(ModelKeys).items() if key.limit}
    return {name: value for name, value in limits.items() if isinstance(value, int | float)}


def _limits(spec: JobSpec) -> Iterator[tuple[str, float | None]]:
    """A key's first word is the suite's. A test that has no figure counts as 1."""
    inputs, limits = spec.inputs, spec.load.limits
    yield from (("timeout", limits.timeout), ("load_timeout", limits.load_timeout))
    yield "min_offload", spec.load.target.min_offload or None
    yield "repeats", inputs.repeats if inputs.repeats > 1 else None
    yield "steps", inputs.steps.count if inputs.steps else None
    yield "samples", inputs.samples.count if inputs.samples else None
    yield from ((f"values {further.kind}", 1) for further in inputs.further if further.style)
    if spec.benchmark:
        yield from (("max_latency", spec.benchmark.max_latency), ("max_slowdown", spec.benchmark.max_slowdown))
    if stable := spec.stable:
        yield from (("stable", stable.runs), ("exact", 1 if stable.exact else None), ("max_growth", stable.max_growth))
    for name, wanted in spec.checks.items():
        yield f"finite of {name}", 1 if wanted.finite else None
        yield f"shape of {name}", 1 if wanted.shape is not None else None
        for end, value in zip(("minimum", "maximum"), wanted.range or (), strict=False):
            yield f"{end} of {name}", value if math.isfinite(value) else None
