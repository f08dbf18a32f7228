"""A model and its inputs, as a worker is asked to take them."""

from typing import Any

import numpy as np

from suiterun.backends.registry import BUILT_IN
from suiterun.spec.loading import LoadSpec, Ranges
from suiterun.tensors.raw import Values
from suiterun.tensors.types import ValueType, cast_floats

_LONGEST_SHAPE_INPUT = 64  # Longer whole-number inputs are taken for data, so their values stay out of a load request.


def cast_for(load: LoadSpec, feeds: Values) -> Values:
    """Returns the feeds that this model takes, in its float widths. They may have been made for the reference's."""
    declared = load.model.facts.inputs
    return {name: cast_floats(value, declared[name].dtype) for name, value in feeds.items() if name in declared}


def shapes_of(load: LoadSpec, feeds: Values) -> dict[str, tuple[int, ...]]:
    return {name: getattr(value, "shape", ()) for name, value in feeds.items() if name in load.model.facts.inputs}


def load_request(spec: LoadSpec, feeds: Values, dims: dict[str, int], threads: int) -> dict[str, Any]:
    """The fields of a `LoadRequest`, less its defaults. The `feeds` and `dims` are those of the first run."""
    facts, target, static = spec.model.facts, spec.target, spec.shapes == "static"
    runtime, shapes = BUILT_IN.get(target.backend), shapes_of(spec, feeds)
    ranks = {name: None if kind.shape is None else len(kind.shape) for name, kind in facts.outputs.items()}
    optional = {
        "ranges": _exact_ranges(spec, shapes, dims) if static and target.runtime_spec.compiles(target) else spec.ranges,
        "dims": dims if static else {},
        "fed_initializers": spec.fed_initializers,
        "open_loops": facts.open_loops,
        "open_scans": facts.open_scans,
        "fixed_inputs": [name for name in spec.ranges if name in facts.inputs and facts.inputs[name].has_fixed_shape],
    }
    if runtime and runtime.needs_first_inputs:
        optional["first_shapes"] = {name: list(shape) for name, shape in shapes.items()}
        short = {name: feeds[name] for name in shapes if _may_give_a_shape(feeds[name])}
        optional["first_values"] = {name: list(map(int, value.flat)) for name, value in short.items()}
    if runtime is None or runtime.needs_first_inputs:  # The others read the file themselves.
        fed = {name: facts.inputs[name] for name in facts.inputs if name in (*facts.required, *spec.fed_initializers)}
        optional |= {"input_signatures": _signatures(fed), "output_signatures": _signatures(facts.outputs)}
    given = {key: value for key, value in optional.items() if value}
    return {"path": spec.model.file.path, "outputs": ranks, "threads": threads, **given}


def _may_give_a_shape(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iub" and value.size <= _LONGEST_SHAPE_INPUT


def _signatures(declared: dict[str, ValueType]) -> dict[str, Any]:
    return {name: (kind.dtype, kind.shape, not kind.wrappers) for name, kind in declared.items()}


def _exact_ranges(spec: LoadSpec, shapes: dict[str, tuple[int, ...]], dims: dict[str, int]) -> Ranges:
    """Returns a range of one size for each input. Subgraphs' inputs are included, or a compiler would take 1."""

    def size_of(axis: int | str | None) -> int:
        return axis if isinstance(axis, int) else dims.get(axis or "", 1)

    inner = {name: tuple(map(size_of, shape)) for name, shape in spec.model.facts.inner_inputs.items()}
    return {name: [(size, size, []) for size in shape] for name, shape in (inner | shapes).items()}
