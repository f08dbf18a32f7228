"""Measures what rounding explains, by running a nudged copy of the reference's graph beside the job's worker."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.compare.measures import tensors_in
from suiterun.compare.outputs import compare
from suiterun.errors import InputError
from suiterun.graph.facts import Model
from suiterun.rounding.allowance import Allowance, Moves, last_digits, stays_finite
from suiterun.rounding.precision import PATTERN_INPUT, PATTERN_LENGTH
from suiterun.spec.job import RoundingSpec
from suiterun.spec.loading import LoadSpec
from suiterun.storage.cache_entries import read_file
from suiterun.storage.files import File, digest_of, digest_of_bytes, own_build
from suiterun.suite.targets import Target
from suiterun.tensors import wire
from suiterun.tensors.rankings import Ranking
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, from_bits
from suiterun.workers.faults import Fault
from suiterun.workers.probe import runtime_key
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot, worker_key

if TYPE_CHECKING:
    from suiterun.rounding.variants import Nudged, Variants

_SMOOTH_DRAWS = 3
_PAIRED_DRAWS = 4  # Two pairs with opposite signs, so that a near-tie flips in one of each.
_EVERY_DRAW = slice(None)
_CLOSER = 4  # Times the draws, before a verdict that more of them might change.
NO_NUDGES = np.zeros(PATTERN_LENGTH)
_SLOWER = 3  # Times the job's own limits, for a nudged graph.
_WORTH_A_WORKER = 0.3  # The seconds spent on loading one variant again, after which it gets a worker of its own.
_MOST_OWN_WORKERS, _SMALL_MODEL = 4, 128 << 20  # Each such worker holds the weights once more.
_Entry = tuple[dict[str, Any], Values]  # A measurement as the cache holds it.


class CannotMeasure(Exception):
    pass


class Measurement(NamedTuple):
    allowances: dict[str, list[Allowance]]  # By output, one for each tensor in it.
    baseline: Values  # Of the pieces' outputs, and of what rankings rank.
    rankings: tuple[Ranking, ...]
    can_jump: bool
    mixes_widths: bool

    def widened_by(self, other: "Measurement") -> "Measurement":
        """Returns this measurement with the larger bound of the two for each value."""
        allowances = {
            name: [
                own._replace(bounds=np.maximum(own.bounds, more.bounds))
                for own, more in zip(tensors, other.allowances[name], strict=True)
            ]
            for name, tensors in self.allowances.items()
        }
        return self._replace(allowances=allowances)


class CutGraph(NamedTuple):
    step: Step  # With the right values at the cuts among its feeds.
    at_cuts: Values
    missing: int  # Cuts that the tested file has no tensor for.
    same_wiring: bool  # The two files differ in values at most.


class Measurer:
    """Measures rounding for one model on one target. Its methods raise CannotMeasure."""

    def __init__(
        self,
        spec: RoundingSpec,
        tested: LoadSpec,
        slot: WorkerSlot,
        deadline: float | None = None,
        runs_once: bool = False,
        made_ahead: Mapping[str, File] | None = None,
    ) -> None:
        """Pass `runs_once` if the job's worker is done with its model by the time that an answer is judged."""
        self._made_ahead = dict(made_ahead or {})
        self.precision, self._runs_once = spec.precision, runs_once
        self._spec, self._tested, self._slot, self._deadline = spec, tested, slot, deadline
        self._runtimes = list(spec.runtimes)  # Less those that could not load it.
        self._failure = ""
        self._stored: dict[str, File] | None = None  # While it measures `ahead`: the entries so far.
        self._variants: dict[str, Variants] = {}
        self._sessions: dict[tuple[str, str], RemoteSession] = {}
        self._own_slots: list[WorkerSlot] = []  # Each holds one variant.
        self._room = slot.cache.room_for_a_job

    def close(self) -> None:
        for slot in self._own_slots:
            slot.close()
        for session in self._sessions.values():
            session.unload()
        for variants in self._variants.values():
            variants.close()

    def measures(self, spec: RoundingSpec) -> bool:
        """Whether it measures that file, at that precision."""
        return self._spec.model is spec.model and self.precision == spec.precision

    def whole(self, step: Step, expected: Values, closer: bool) -> Measurement:
        reusable = expected if self._spec.gives_expected else None
        compute = functools.partial(self._measure, step, {}, reusable, closer)
        return _decoded(self._cached(("whole", closer), [step.feeds, expected], compute))

    def one_draw(self, step: Step, expected: Values, number: int) -> Measurement | None:
        """Returns what one draw of the whole measurement allows by itself, or None if the graph has coarse steps."""

        def compute() -> _Entry:
            if any(self._nudged(step, {}).steps):
                return {}, {}
            reusable = expected if self._spec.gives_expected else None
            return self._measure(step, {}, reusable, only=slice(number, number + 1))

        if self.precision != "fp32":
            return None
        entry = self._cached(("draw", number), [step.feeds, expected], compute)
        return _decoded(entry) if entry[0] else None

    def ahead(self, draws: Iterable[tuple[Step, Values]]) -> dict[str, File]:
        """Makes the measurement that a judge asks for first, of each step and its expected outputs.

        The result is for another measurer's `made_ahead`. That one meets any trouble again, and reports it.
        """
        self._stored = {}
        with suppress(CannotMeasure, InputError):
            for step, expected in draws:
                if not self.one_draw(step, expected, 0):
                    self.whole(step, expected, closer=False)
                if not self._is_on_first_runtime or self._room < 0:
                    break
        return self._stored

    def of_inputs(self, step: Step, closer: bool) -> Measurement:
        """Returns the measurement of inputs for which the reference has given no outputs."""
        compute = functools.partial(self._measure, step, {}, None, closer)
        return _decoded(self._cached(("inputs", closer), [step.feeds], compute))

    def noisy_outputs(self, step: Step) -> list[str]:
        """Returns the outputs that differ between two runs without seeds, or none if that cannot be tried."""
        if not (self._spec.model and self._spec.model.facts.random):
            return []
        try:
            first, second = (self.run_nudged(step, NO_NUDGES, {}) for _ in range(2))
        except (CannotMeasure, InputError):
            return []
        return list(compare(first, second, {}, {}).wrong)

    def can_jump(self, step: Step) -> bool:
        return self._nudged(step, {}).steps.can_jump

    def of_runs(self, step: Step, baseline: Values, runs: Iterable[Values]) -> Measurement:
        """Returns the measurement of runs that the caller has made with `run_nudged`. It is not cached."""
        return _decoded(self._gathered(self._nudged(step, {}), baseline, runs, keeps_all=False))

    def run_nudged(self, step: Step, pattern: Array, baseline: Values, nudged: "Nudged | None" = None) -> Values:
        """Runs the nudged graph once. `baseline` has the outputs without nudges, if they are known yet."""
        model = (nudged or self._nudged(step, {})).model
        drawn = self._on_reference(model, _with_pattern(step, pattern))
        if all(stays_finite(*pair) for pair in _paired(baseline, drawn)):
            return drawn
        # A value at the edge of its range, such as a mask's least float, can only be nudged inwards.
        return self._on_reference(model, _with_pattern(step, pattern - 1))

    def outputs(self, step: Step) -> Values:
        """Returns the reference's outputs for other inputs."""

        def compute() -> _Entry:
            return {}, self._on_reference(self._nudged(step, {}).model, _with_pattern(step, NO_NUDGES))

        return self._cached(("outputs",), [step.feeds], compute)[1]

    def pieces(self, step: Step, closed: Collection[str]) -> CutGraph:
        """Cuts the graph wherever both files have the tensor, except at the tensors that are `closed`."""

        def compute() -> _Entry:
            model, names = self._variants_of(self._model).exposing_cut_points(step.feeds, self._spec.precision)
            values = self._on_reference(model, step) if names else {}
            return {}, {name: values[name] for name in names}

        found = self._cached(("cuts",), [step.feeds], compute)[1]
        try:
            tested = self._variants_of(self._tested.model)
            at_cuts = {name: value for name, value in found.items() if name not in closed and tested.has(name, value)}
            same_wiring = tested.wiring == self._variants_of(self._model).wiring
        except InputError as error:
            raise CannotMeasure(str(error)) from None
        if not at_cuts:
            raise CannotMeasure("the graph cannot be cut into pieces")
        fed = step._replace(feeds=step.feeds | tested.feeds_at(at_cuts))
        return CutGraph(fed, at_cuts, len(found) - len(at_cuts), same_wiring)

    def in_pieces(self, pieces: CutGraph, closer: bool) -> Measurement:
        compute = functools.partial(self._measure, pieces.step, pieces.at_cuts, None, closer)
        return _decoded(self._cached(("pieces", closer), [pieces.step.feeds], compute))

    def target_in_pieces(self, pieces: CutGraph) -> Values:
        tested = self._tested
        shapes = "static" if tested.target.runtime_spec.compiles(tested.target) else tested.shapes
        load = replace(
            tested,
            model=self._variants_of(tested.model).cut_open(pieces.at_cuts),
            shapes=shapes,
            ranges={},
        )
        try:
            return self._run_one(load, pieces.step)
        except Fault as fault:
            raise CannotMeasure(f"{tested.target.name} cannot run the graph in pieces: {fault.message}") from None

    @property
    def _model(self) -> Model:
        if self._spec.model is None:
            raise CannotMeasure("the stored outputs were recorded from another model file, of which there is no copy")
        return self._spec.model

    @property
    def _first_runtime(self) -> object:
        target = self._spec.runtimes[0]
        return runtime_key(target, self._slot_for(target))

    @property
    def _is_on_first_runtime(self) -> bool:
        return len(self._runtimes) == len(self._spec.runtimes)

    def _slot_for(self, target: Target) -> WorkerSlot:
        """Returns a companion slot, unless the job's own worker has no next case to run."""
        is_free = self._runs_once and worker_key(target) == worker_key(self._tested.target)
        return self._slot if is_free else self._slot.companion(target)

    def _variants_of(self, model: Model) -> "Variants":
        from suiterun.rounding.variants import Variants  # It imports onnx.

        if model.digest not in self._variants:
            self._variants[model.digest] = Variants(model, self._slot.cache)
        return self._variants[model.digest]

    def _cached(self, topic: tuple[object, ...], values: list[Values], compute: Callable[[], _Entry]) -> _Entry:
        cache, spec = self._slot.cache, self._spec
        about = digest_of("rounding", topic, self._model.digest, spec.precision, spec.rough, own_build())
        name = digest_of_bytes([about.encode(), *(part for side in values for part in wire.encode({}, side))])
        if name in self._made_ahead and (stored := read_file(self._made_ahead[name].path)) is not None:
            return wire.decode(stored, from_bits)
        key = digest_of(name, self._first_runtime)
        if (stored := cache.get(key)) is not None:
            self._remember(name, key)
            return wire.decode(stored, from_bits)
        try:
            header, found = compute()
        except InputError as error:
            raise CannotMeasure(str(error)) from None
        cache.contents.confirm(self._model.file.paths())
        parts = wire.encode(header, found)
        self._room -= sum(map(len, parts))
        if self._is_on_first_runtime and self._room >= 0:  # The key names only that runtime.
            cache.put(key, parts)
            self._remember(name, key)
        return header, found

    def _remember(self, name: str, key: str) -> None:
        if self._stored is not None:
            self._stored[name] = File(self._slot.cache.path(key))

    def _measure(
        self, step: Step, at_cuts: Values, expected: Values | None, closer: bool = False, only: slice = _EVERY_DRAW
    ) -> _Entry:
        nudged, baseline = self._nudged(step, at_cuts), expected
        if baseline is None or nudged.rankings:
            baseline = self.run_nudged(step, NO_NUDGES, {}, nudged)
        if self._model.facts.random and compare(self.run_nudged(step, NO_NUDGES, {}, nudged), baseline, {}, {}).wrong:
            return {"failure": "the model has random operators, whose noise would be taken for rounding"}, {}
        can_jump = nudged.steps.can_jump
        draws = (_PAIRED_DRAWS if can_jump else _SMOOTH_DRAWS) * (_CLOSER if closer else 1)
        patterns = patterns_of(draws, can_jump)[only]
        runs = (self.run_nudged(step, pattern, baseline, nudged) for pattern in patterns)
        return self._gathered(nudged, baseline, runs, keeps_all=bool(at_cuts))

    def _nudged(self, step: Step, at_cuts: Values) -> "Nudged":
        try:
            return self._variants_of(self._model).nudged(step.feeds, self._spec.precision, self._spec.rough, at_cuts)
        except InputError as error:
            raise CannotMeasure(str(error)) from None

    def _gathered(self, nudged: "Nudged", baseline: Values, runs: Iterable[Values], keeps_all: bool) -> _Entry:
        moves = {name: [Moves(tensor) for tensor in tensors_in(value)] for name, value in baseline.items()}
        for drawn in runs:
            for name, tensors in moves.items():
                for own, tensor in zip(tensors, tensors_in(drawn.get(name)), strict=False):
                    own.add(tensor)
        ranked = {ranking.operand for ranking in nudged.rankings}
        kept = {name: value for name, value in baseline.items() if keeps_all or name in ranked}
        precision, through_fp16 = self._spec.precision, nudged.steps.computes_in_fp16
        allowances = {
            name: [own.allowance(precision, exactly=name in ranked, through_fp16=through_fp16) for own in tensors]
            for name, tensors in moves.items()
        }
        header = {"rankings": msgspec.to_builtins(nudged.rankings), **nudged.steps._asdict()}
        return header, {"allowances": allowances, "baseline": kept}

    def _on_reference(self, model: Model, step: Step) -> Values:
        """Runs a variant on the first runtime that can run it."""
        limits = self._tested.limits
        limits = replace(limits, timeout=limits.timeout * _SLOWER, memory=None)
        for target in list(self._runtimes):
            shapes: Literal["static"] | None = "static" if target.runtime_spec.compiles(target) else None
            try:
                return self._run_one(LoadSpec(model, target, limits, shapes), step)
            except Fault as fault:
                self._failure = self._failure or f"{target.name} cannot run the nudged graph: {fault.message}"
                if fault.phase == "run" and fault.cause != "unsupported":
                    break
                self._runtimes.remove(target)
        raise CannotMeasure(self._failure)

    def _run_one(self, load: LoadSpec, step: Step) -> Values:
        key = load.model.digest, load.target.name
        if key not in self._sessions:
            self._sessions[key] = self._session_for(load, self._slot_for(load.target))
        elif self._is_loaded_too_often(self._sessions[key]):
            self._own_slots.append(slot := self._slot.companion(load.target, f"variant {len(self._own_slots)}"))
            self._sessions[key] = self._session_for(load, slot)
        return outputs_of(self._sessions[key], step)

    def _session_for(self, load: LoadSpec, slot: WorkerSlot) -> RemoteSession:
        label = "a variant for measuring"
        session = RemoteSession(slot, load, label, may_fall_back=True, shares_cores=not self._runs_once)
        session.deadline, session.saves_memory = self._deadline, True
        return session

    def _is_loaded_too_often(self, session: RemoteSession) -> bool:
        """Whether a variant should stop sharing a worker. Each answer in pieces runs four variants in turn."""
        return (
            (session.loads - 1) * session.load_seconds > _WORTH_A_WORKER
            and not (session.is_tied_to_inputs or session.slot in self._own_slots)
            and session.spec.target.vendor == "none"
            and len(self._own_slots) < _MOST_OWN_WORKERS
            and _is_small(self._model)
        )


def _is_small(model: Model) -> bool:
    with suppress(OSError):  # A file that is gone is reported when the measurement is confirmed.
        return model.file.total_bytes() < _SMALL_MODEL
    return False


def without_runs(expected: Values, names: Iterable[str]) -> Measurement | None:
    """Returns the allowance for the last digits, which takes no run. Only float32 and float64 have one."""
    tensors = {name: tensors_in(expected[name]) for name in names}
    if not all(tensor.dtype in (np.float32, np.float64) for own in tensors.values() for tensor in own):
        return None
    return Measurement({name: list(map(last_digits, own)) for name, own in tensors.items()}, {}, (), False, False)


def _paired(baseline: Values, drawn: Values) -> Iterator[tuple[Array, Array]]:
    for name, value in baseline.items():
        yield from zip(tensors_in(value), tensors_in(drawn.get(name)), strict=False)


def _with_pattern(step: Step, pattern: Array) -> Step:
    return step._replace(feeds=step.feeds | {PATTERN_INPUT: pattern.astype(np.float32)})


@functools.cache
def patterns_of(draws: int, paired: bool) -> Sequence[Array]:
    """Returns each draw's nudges, the same on every machine. Each is half a nudge to a whole one, up or down."""
    uniform = np.random.Generator(np.random.PCG64(0)).random((draws, PATTERN_LENGTH)) - 0.5
    patterns = uniform + np.copysign(0.5, uniform)
    return [sign * pattern for pattern in patterns[: draws // 2] for sign in (1, -1)] if paired else list(patterns)


def _decoded(entry: _Entry) -> Measurement:
    header, values = entry
    if "failure" in header:
        raise CannotMeasure(header["failure"])
    return Measurement(
        allowances={name: [Allowance(*parts) for parts in tensors] for name, tensors in values["allowances"].items()},
        baseline=values["baseline"],
        rankings=msgspec.convert(header["rankings"], tuple[Ranking, ...]),
        can_jump=header["can_jump"],
        mixes_widths=header["mixes_widths"],
    )
