"""A model's cases, from a sweep, stored data or samples, and the sizes that they span."""

import math

from msgspec.structs import replace

from suiterun import limits
from suiterun.errors import InputError, Problem
from suiterun.expressions import ExpressionError
from suiterun.graph.decoders import PACKING_ATTENTION
from suiterun.graph.facts import Facts, Model, free_dimensions
from suiterun.inputs.dimensions import Dimensions
from suiterun.inputs.edge_values import LEFT_PADDING, further_draws
from suiterun.inputs.feeds import uses_of
from suiterun.inputs.rules import InputRules
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.samples.planning import Sampled
from suiterun.sources.datasets import DataSet
from suiterun.sources.stored_values import read_stored
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Case
from suiterun.spec.loading import Ranges
from suiterun.spec.space import SHARED, Dimension, OtherSizes, Sweep
from suiterun.spec.uses import Reach, Uses
from suiterun.steps.planning import plan_steps, spans_over_steps
from suiterun.storage.cache import Cache
from suiterun.storage.contents import Contents
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.keys import ModelSettings
from suiterun.tensors.types import dtype_named, integer_bounds, is_integer

DEFAULT_SEED = 2022


class Cases:
    """A model's cases. `effort` is known at once, and `expand` makes them once the plan is known to be in bounds."""

    def __init__(
        self,
        facts: Facts,
        data: list[DataSet],
        settings: ModelSettings,
        diagnostics: Diagnostics,
        contents: Contents,
        usual_sizes: tuple[int, ...] = (),
    ) -> None:
        self.contents = contents
        self.data, self.settings, self.diagnostics = data, settings, diagnostics
        self.rules = rules = InputRules(facts, settings, diagnostics)
        steps = (
            plan_steps(settings.steps, settings.place_of("steps"), facts, rules, diagnostics)
            if settings.steps
            else None
        )
        if usual_sizes:
            rules.usual.update(dict.fromkeys(free_dimensions(facts), usual_sizes))
        self.dimensions = Dimensions(rules, settings, diagnostics)
        seed, sweep = DEFAULT_SEED if settings.seed is None else settings.seed, self.dimensions.sweep
        self.inputs = InputSpec(facts, rules.rules, seed, 1 if data else settings.repeats or 1, steps=steps)
        self.space = None if data else self.dimensions.space()
        self.sweep = Sweep(sweep.points or "bounds", sweep.combine or "product", sweep.random or 0, seed)
        self.effort = self.sweep.effort(self.space) if self.space else len(data)
        self.warnings = () if data else (*of_kind("input", rules.warnings), *self._coverage_warnings())
        self._in_fp16: InputSpec | None = None
        self.cases: list[Case] = []
        self.spans: dict[str, Dimension] = {}
        self.fed_initializers = tuple(name for name in facts.initialized if name in rules.rules and not data)

    def take_samples(self, sampled: Sampled) -> None:
        """Makes the samples one case. The dimensions that they do not give take their first size."""
        assert self.space
        first = {name: dimension.points("bounds")[0] for name, dimension in self.space.dimensions.items()}
        sharing = dict.fromkeys(self.space.sharing, first.pop(SHARED, 1))
        sizes = OtherSizes(self.space.rows[0] | first | sharing, self.space.derived)
        if (steps := self.inputs.steps) and steps.decoding:
            counted = tuple(name for name in steps.decoding.counted if name not in sampled.samples.inputs)
            self.inputs = replace(self.inputs, steps=replace(steps, decoding=replace(steps.decoding, counted=counted)))
        self.inputs = replace(
            self.inputs, repeats=1, samples=sampled.samples, sizes=sizes, publishes_samples=sampled.is_published
        )
        low, high = ({name: getattr(span, end) for name, span in sampled.spans.items()} for end in ("low", "high"))
        try:
            low, high = sizes.given(low), sizes.given(high)
        except ExpressionError as error:
            self.diagnostics.consequences.append(Problem(self.settings.place_of("dims"), str(error)))
            raise Reported from None
        self._set_spans({name: Dimension(min(low[name], high[name]), max(low[name], high[name])) for name in high})
        self.dimensions.unbound = [name for name in self.dimensions.unbound if name not in sampled.spans]
        self.warnings = (*sampled.warnings, *self._coverage_warnings())
        self.fed_initializers += tuple(name for name in sampled.samples.inputs if name in self.inputs.facts.initialized)
        self.space, self.effort, self.cases = None, 1, [Case("samples", {})]

    def _set_spans(self, spans: dict[str, Dimension]) -> None:
        steps = self.inputs.steps
        self.spans = spans_over_steps(steps, self.inputs.facts, self.rules, spans) if steps else spans

    def consult(self, model: Model, tested: Facts, cache: Cache) -> None:
        """Learns from the reference's graph which values are valid, and which further draws there are."""
        if self.data:  # Only its branches matter, and only once a job has run.
            self.inputs = replace(self.inputs, model=model) if "If" in model.facts.operators else self.inputs
            return
        inputs, uses, kinds = self.inputs, uses_of(model, cache), self.settings.values or ()
        inputs = _about_zero_points(inputs, uses)
        further = () if inputs.is_streamed else further_draws(kinds, inputs.rules, uses, inputs.repeats)
        if any(PACKING_ATTENTION in facts.operators for facts in (model.facts, tested)):
            further = tuple(draw for draw in further if draw.style != LEFT_PADDING)
        self.inputs = replace(inputs, uses=uses, model=model if uses.ruled or uses.branching else None, further=further)
        self._in_fp16 = replace(self.inputs, in_fp16=True) if any(draw.style for draw in further) else self.inputs

    def inputs_for(self, fp16: bool) -> InputSpec:
        """Returns the inputs for a target. Targets that get the same object share their reference."""
        return self._in_fp16 if self._in_fp16 and (fp16 or self.inputs.uses.has_narrow_floats) else self.inputs

    def _coverage_warnings(self) -> list[TypedWarning]:
        names, inputs = self.dimensions.unbound, self.inputs
        gaps = [f"no size is given for {', '.join(names)}, so only 1 is tested; set `dims`"] if names else []
        for name, rows in inputs.facts.table_sizes.items():
            rule, is_sampled = inputs.rules.get(name), inputs.samples and name in inputs.samples.inputs
            if rule and rule.is_one_value and rows > 1 and not (is_sampled or inputs.steps):
                gaps.append(f"the input {name} never varies, so only 1 of the {rows:,} rows of its table is tested")
        return of_kind("coverage", gaps)

    def expand(self) -> list[Case]:
        if not self.cases:
            self.cases = self._swept() if self.space else self._stored()
            if self.space:
                self._check_sizes({name: span.high for name, span in self.spans.items()}, self.cases)
                self._set_spans(self.spans)
        return self.cases

    def ranges(self, has_one_optimum: bool = False) -> Ranges:
        """Returns the sizes that each axis may take. With `has_one_optimum`, the optimal ones are those of one case."""
        optimum = self._typical_case().dims if has_one_optimum else {}

        def span(axis: int | str) -> tuple[int, int, list[int]]:
            found = self.spans.get(axis, Dimension(1, 1)) if isinstance(axis, str) else Dimension(axis, axis)
            return found.low, found.high, [optimum[axis]] if axis in optimum else list(found.optimal)

        return {name: [span(axis) for axis in rule.shape] for name, rule in self.inputs.rules.items()}

    def _typical_case(self) -> Case:
        """Returns the case that is nearest to the suite's `opt`, and else to the middle of the ranges."""

        def distances(case: Case) -> tuple[int, float]:
            spans = [(size, self.spans[name]) for name, size in case.dims.items() if name in self.spans]
            from_opt = sum(abs(size - own.optimal[-1]) for size, own in spans if own.optimal)
            return from_opt, sum(abs(size - (own.low + own.high) / 2) / max(own.high, 1) for size, own in spans)

        return min(reversed(self.expand()), key=distances)

    def _swept(self) -> list[Case]:
        assert self.space
        place = self.settings.place_of("sweep", "dims")
        try:
            # The largest shape first, so that an oversized input is refused before a long sweep is made.
            top = {name: dimension.domain()[-1] for name, dimension in self.space.dimensions.items()}
            if self.sweep.combine == "product" and (corner := self.space.complete(self.space.rows[-1] | top)):
                self._check_sizes(corner, [Case("", corner)])
            shapes = self.sweep.shapes(self.space)
        except ExpressionError as error:
            self.diagnostics.consequences.append(Problem(place, str(error)))
            raise Reported from None
        if not shapes:
            self.diagnostics.add(place, f"no shape meets `where: {self.space.where}`")
            raise Reported
        shared = self.dimensions.shared()
        for name in shapes[0]:
            sizes = [shape[name] for shape in shapes]
            declared = shared if name in self.space.sharing else self.dimensions.declared.get(name)
            span = declared or Dimension(min(sizes), max(sizes))
            self.spans[name] = replace(span, low=min(span.low, *sizes), high=max(span.high, *sizes))
        return [Case(self.space.case_name(sizes), sizes) for sizes in shapes]

    def _check_sizes(self, largest: dict[str, int], cases: list[Case]) -> None:
        for name, rule in self.inputs.rules.items():
            most = limits.INPUT_BYTES // dtype_named(rule.type.dtype or "float32").itemsize
            suspects = cases if math.prod(rule.sizes(largest)) > most else ()
            if case := next((case for case in suspects if math.prod(rule.sizes(case.dims)) > most), None):
                self.diagnostics.add(
                    self.settings.place_of("dims"),
                    f"input {name} of shape {list(rule.sizes(case.dims))} is over the limit of "
                    f"{limits.INPUT_BYTES >> 30} GiB for one input",
                )
                raise Reported

    def _stored(self) -> list[Case]:
        if not self.dimensions.used and not self.inputs.facts.initialized:
            return [Case(data.name, {}, data) for data in self.data]
        shared = self.dimensions.shared()
        declared = {name: span for name in self.dimensions.used if (span := self.dimensions.declared.get(name, shared))}
        seen: dict[str, list[int]] = {}
        cases = []
        for data in self.data:
            try:
                sizes = self._sizes_in(data, declared)
            except InputError as error:
                cases.append(Case(data.name, {}, replace(data, problem=str(error))))
                continue
            for name, size in sizes:
                seen.setdefault(name, []).append(size)
            cases.append(Case(data.name, dict(reversed(sizes)), data))
        self.spans = {name: Dimension(min(sizes), max(sizes)) for name, sizes in seen.items()} | declared
        return cases

    def _sizes_in(self, data: DataSet, declared: dict[str, Dimension]) -> list[tuple[str, int]]:
        feeds = read_stored(data, "input", self.inputs.facts, self.contents)
        fed = [name for name in self.inputs.facts.initialized if name in feeds]
        self.fed_initializers = tuple(dict.fromkeys([*self.fed_initializers, *fed]))
        sizes = [
            (axis, size)
            for name, rule in self.inputs.rules.items()
            if len(shape := getattr(feeds.get(name), "shape", ())) == len(rule.shape)
            for axis, size in zip(rule.shape, shape, strict=True)
            if isinstance(axis, str)
        ]
        for name, size in sizes:
            if (span := declared.get(name)) and not span.low <= size <= span.high:
                raise InputError(f"{data.name} has {name}={size}, outside the {span.low}..{span.high} of `dims`")
        return sizes


def _about_zero_points(inputs: InputSpec, uses: Uses) -> InputSpec:
    """Draws bytes around their zero point. If all lay far to one side, they would saturate what follows."""
    moved = {}
    for name, rule in inputs.rules.items():
        dtype, zero_point = rule.type.dtype or "", uses.reach.get(name, Reach()).zero_point
        if zero_point and rule.kind == "range" and is_integer(dtype) and not rule.given:
            low, high = integer_bounds(dtype)
            span = (high - low + 1) // 4
            moved[name] = replace(rule, argument=(max(low, zero_point - span), min(high, zero_point + span)))
    return replace(inputs, rules=inputs.rules | moved) if moved else inputs
