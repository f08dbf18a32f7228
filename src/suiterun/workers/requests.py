"""A model and its inputs, as a worker is asked to take them."""

from typing import Any

from suiterun.backends.registry import BUILT_IN
from suiterun.spec.loading import LoadSpec, Ranges
from suiterun.tensors.raw import Values
from suiterun.tensors.types import ValueType, cast_floats


def cast_for(load: LoadSpec, feeds: Values) -> Values:
    """Returns the feeds that this model takes, in its float widths. They may have been made for the reference's."""
    declared = load.model.facts.inputs
    return {name: cast_floats(value, declared[name].dtype) for name, value in feeds.items() if name in declared}


def load_request(
    spec: LoadSpec, shapes: dict[str, tuple[int, ...]], dims: dict[str, int], threads: int
) -> dict[str, Any]:
    """The fields of a `LoadRequest`, less its defaults. `shapes` and `dims` count only under `shapes: static`."""
    facts, target, static = spec.model.facts, spec.target, spec.shapes == "static"
    ranks = {name: None if kind.shape is None else len(kind.shape) for name, kind in facts.outputs.items()}
    optional = {
        "ranges": _exact_ranges(spec, shapes, dims) if static and target.runtime_spec.compiles(target) else spec.ranges,
        "dims": dims if static else {},
        "fed_initializers": spec.fed_initializers,
        "open_loops": facts.open_loops,
        "open_scans": facts.open_scans,
        "fixed_inputs": [name for name in spec.ranges if name in facts.inputs and facts.inputs[name].has_fixed_shape],
    }
    if target.backend not in BUILT_IN:  # Those read the file themselves.
        fed = {name: facts.inputs[name] for name in facts.inputs if name in (*facts.required, *spec.fed_initializers)}
        optional |= {"input_signatures": _signatures(fed), "output_signatures": _signatures(facts.outputs)}
    given = {key: value for key, value in optional.items() if value}
    return {"path": spec.model.file.path, "outputs": ranks, "threads": threads, **given}


def _signatures(declared: dict[str, ValueType]) -> dict[str, Any]:
    return {name: (kind.dtype, kind.shape, not kind.wrappers) for name, kind in declared.items()}


def _exact_ranges(spec: LoadSpec, shapes: dict[str, tuple[int, ...]], dims: dict[str, int]) -> Ranges:
    """Returns a range of one size for each input. Subgraphs' inputs are included, or a compiler would take 1."""

    def size_of(axis: int | str | None) -> int:
        return axis if isinstance(axis, int) else dims.get(axis or "", 1)

    inner = {name: tuple(map(size_of, shape)) for name, shape in spec.model.facts.inner_inputs.items()}
    return {name: [(size, size, []) for size in shape] for name, shape in (inner | shapes).items()}
