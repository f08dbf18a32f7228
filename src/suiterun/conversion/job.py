"""The job `MODEL::graph::conversion`. It asks whether a converted file, with its roundings undone, is its source."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import numpy as np
from msgspec.structs import replace

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Step
from suiterun.checks.judges import Answer, MatchesExpected, Verdict
from suiterun.checks.oracles import ReferenceFailed
from suiterun.compare.tolerance import Tolerance
from suiterun.conversion.dequantizing import Range
from suiterun.conversion.differing_node import Node, first_differing, inner_values
from suiterun.conversion.narrow_weights import CannotUndo
from suiterun.conversion.restoring import Restorer
from suiterun.conversion.undoing import Undone, undo
from suiterun.errors import InputError, count, some
from suiterun.expressions import ExpressionError
from suiterun.feeds import feeds_of
from suiterun.graph.cutting import Graph
from suiterun.graph.facts import Model
from suiterun.graph.weight_copies import DerivedModels
from suiterun.inputs.feeds import draw_inputs
from suiterun.results.records import Finding, Result
from suiterun.results.warnings import TypedWarning, warned
from suiterun.rounding.judge import WithinRounding
from suiterun.rounding.measurer import Measurer
from suiterun.spec.job import Batch, Case
from suiterun.spec.loading import LoadSpec
from suiterun.steps.feeds import SteppedFeeds
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array
from suiterun.text import first_line, shortened
from suiterun.workers.faults import Fault
from suiterun.workers.session import RemoteSession
from suiterun.workers.slot import WorkerSlot

_MOST_BATCHES, _MOST_STEPS, _ROWS = 4, 3, 3
_MOST_SHOWN = 3
_SECONDS_FOR_A_NODE = 300
_NOTABLE, _HARMFUL = 0.001, 0.01  # Shares of an activation's values that are clipped.


def check_conversion(batch: Batch, slot: WorkerSlot) -> Result:
    started = time.monotonic()
    with ExitStack() as stack:
        result = _Conversion(batch, slot, stack).result()
    slot.drop_worker()  # It holds files that are gone now.
    return replace(result, seconds=round(time.monotonic() - started, 6))


class _Conversion:
    def __init__(self, batch: Batch, slot: WorkerSlot, stack: ExitStack) -> None:
        self._batch, self._spec, self._slot, self._stack = batch, batch.spec, slot, stack
        assert self._spec.conversion
        assert self._spec.reference
        self._plan, self._source = self._spec.conversion, self._spec.reference.model
        self._new, self._old = self._spec.files or ("the file", "its source")
        self._session: RemoteSession | None = None
        self._deadline: float | None = None

    def result(self) -> Result:
        case = self._batch.cases[0]
        try:
            return self._judged(self._undone())
        except CannotUndo as reason:
            words = f"{self._new} cannot be undone, because {reason}"
            if self._plan.has_limits:
                return replace(self._batch.result(case, "input", words), status="skipped")
            advice = "so only its loss can be judged; give it limits under `tolerance`, such as `kl` or `agree`"
            return self._batch.result(case, "input", f"{words}\n{advice}")
        except Fault as fault:
            message = f"{self._spec.load.target.name} cannot run {self._old}: {fault.message}"
            return replace(self._batch.result(case, "reference", message), log=fault.log)
        except ReferenceFailed as error:
            return self._batch.result(case, "reference", str(error))
        except (InputError, ExpressionError) as error:
            return self._batch.result(case, "input", str(error))

    def _undone(self) -> Undone:
        files, cache = (
            self._stack.enter_context(closing(DerivedModels(self._spec.load.model, self._slot.cache))),
            self._slot.cache,
        )
        if self._source.facts.narrow:
            self._source = undo(self._source, None, files, cache).model
        return undo(self._spec.load.model, self._source, files, cache)

    def _judged(self, undone: Undone) -> Result:
        restorer = undone.restorer
        if restorer.strays:
            self._require_plain_rounding(restorer)
            stray = restorer.strays[0]
            more = [f"and {count(len(restorer.strays) - _MOST_SHOWN, 'more weight')}"] * (
                len(restorer.strays) > _MOST_SHOWN
            )
            return self._failed(
                [*(own.words for own in restorer.strays[:_MOST_SHOWN]), *more], Node(stray.node, stray.op)
            )
        steps, verdicts = [], []
        for step, verdict in self._compared(undone.model):
            if verdict.cause:
                if restorer.without_source:
                    raise CannotUndo(f"{self._old} has no weight of the shape of {some(restorer.without_source)}")
                return self._differs(undone.model, step, verdict)
            steps.append(step)
            verdicts.append(verdict)
        words = f"with its roundings undone, {self._new} is {self._old}"
        words += f", and each of {count(restorer.restored, 'weight')} lies within a step of its source"
        clipped, warnings = self._clipped(undone, [step for step in steps if step.rows])
        result = self._batch.result(self._batch.cases[0], None, "\n".join([words, *clipped]))
        shares = [verdict.rounding for verdict in verdicts if verdict.rounding is not None]
        own = [warning for verdict in verdicts for warning in verdict.warnings if warning.kind == "rounding"]
        return warned(replace(result, rounding=max(shares, default=None)), *own, *warnings)

    def _require_plain_rounding(self, restorer: Restorer) -> None:
        """Raises CannotUndo where weights were rewritten on purpose."""
        rewritten = sum(stray.is_matrix for stray in restorer.strays) + len(restorer.without_source)
        if rewritten > max(restorer.matrices / 2, 1):
            raise CannotUndo(
                f"{rewritten:,} of its {restorer.matrices:,} narrow matrices are no roundings of those in {self._old}, "
                "as after GPTQ, AWQ, training or fusing"
            )
        norms = [own.facts.operators.get("BatchNormalization", 0) for own in (self._spec.load.model, self._source)]
        if norms[0] < norms[1]:
            raise CannotUndo("batch norms were fused into its weights; give the fused fp32 file as `previous`")

    def _compared(self, undone: Model) -> Iterator[tuple[Step, Verdict]]:
        """Runs the source and then the undone file, so that only one of them is loaded at a time."""
        spec, runs = self._spec, list(self._runs_of_source())
        rounding = replace(
            spec.rounding,
            model=self._source,
            precision="fp32",
            gives_expected=spec.load.target is spec.rounding.runtimes[0],
            rough=(),
        )
        measurer = self._stack.enter_context(
            closing(Measurer(rounding, self._load(undone), self._slot, runs_once=True))
        )
        ignored = {name for name, own in spec.tolerances.items() if own.mode in ("ignore", "shape")}
        measured = Tolerance().measured_by_default()
        tolerances = {name: spec.tolerances[name] if name in ignored else measured for name in spec.tolerances}
        judge = WithinRounding(MatchesExpected(tolerances, unordered=spec.inputs.facts.unordered), measurer)
        try:
            answers = [Answer(0, step, self._run(undone, step), expected) for step, expected in runs]
        except Fault as fault:
            raise CannotUndo(f"it does not run without them: {shortened(first_line(fault.message), 200)}") from None
        for answer in answers:
            verdict = judge.judge(answer)
            if verdict.cause and measurer.noisy_outputs(answer.step):
                raise CannotUndo("its outputs depend on a random operator")
            yield answer.step, verdict

    def _runs_of_source(self) -> Iterator[tuple[Step, Values]]:
        inputs, step = self._spec.inputs, None
        steps = inputs.steps.count if inputs.steps else 1
        for dims in self._plan.sizes:
            feeds = feeds_of(inputs, Case("", dims), self._slot.cache.contents)
            starts = range(min(inputs.starts, _MOST_BATCHES) if inputs.samples else 1)
            for draw in [start * steps + number for start in starts for number in range(min(steps, _MOST_STEPS))]:
                outputs = self._run(self._source, step := feeds.step(draw))
                if isinstance(feeds, SteppedFeeds):
                    feeds.advance(step, outputs, None)
                yield step, outputs
        if inputs.samples and step and not inputs.steps:
            yield from self._on_drawn_inputs(step.dims)

    def _on_drawn_inputs(self, dims: dict[str, int]) -> Iterator[tuple[Step, Values]]:
        """Adds a run of generated inputs, which vary what samples may not, such as a mask or the segments."""
        more = {name: max(dims[name], _ROWS) for name in self._spec.invariants.batch if name in dims}
        with suppress(Fault, InputError, ExpressionError, LookupError):
            step = Step("generated inputs", dims | more, draw_inputs(self._spec.inputs, dims | more, 0))
            yield step, self._run(self._source, step)

    def _load(self, model: Model) -> LoadSpec:
        return replace(self._spec.load, model=model)

    def _run(self, model: Model, step: Step) -> Values:
        if self._session is None or self._session.spec.model is not model:
            self._session = RemoteSession(self._slot, self._load(model), self._spec.name, may_fall_back=True)
            self._session.deadline = self._deadline
        return outputs_of(self._session, step)

    def _differs(self, undone: Model, step: Step, verdict: Verdict) -> Result:
        node, self._deadline = None, time.monotonic() + _SECONDS_FOR_A_NODE
        with suppress(Fault, InputError):
            node = first_differing(undone, self._source, verdict.wrong[0], step, self._run, self._slot.cache)
        where = f"; the first node that differs is {node.label} ({node.op})" if node else ""
        symptom = first_line(verdict.message, 500)
        return self._failed([f"with its roundings undone, {self._new} is not {self._old}{where}", symptom], node)

    def _failed(self, lines: list[str], node: Node | None) -> Result:
        lines.append("if the network was changed on purpose, say `conversion: false`")
        result = self._batch.result(self._batch.cases[0], "conversion", "\n".join(lines))
        label, op = node if node and node.op else (None, None)
        summary = f"{self._new} is not the same network as {self._old}."
        finding = Finding(result.id, summary, {}, label or None, op, repro=None)
        return replace(result, blame="model", files=self._spec.files, triage=finding)

    def _clipped(self, undone: Undone, steps: list[Step]) -> tuple[list[str], list[TypedWarning]]:
        """Says which activations go beyond their calibrated ranges on the first samples."""
        if not (steps and undone.ranges):
            return [], []
        graph = Graph(undone.model)
        ranges = {own.tensor: own for own in undone.ranges if own.tensor in graph.producer}
        counts = {name: np.zeros(2) for name in ranges}
        with suppress(Fault):
            for step in steps:
                for values in inner_values(graph, list(ranges), step, self._run, self._slot.cache):
                    for name, value in values.items():
                        counts[name] += _beyond(value, ranges[name]), value.size
        shares = {name: beyond / total for name, (beyond, total) in counts.items() if beyond > _NOTABLE * total}
        worst = sorted(shares, key=shares.__getitem__, reverse=True)
        if not worst:
            return ["the first samples stay within the range of every quantized activation"], []
        listed = some((f"{_source_name(graph, name)} ({shares[name]:.1%})" for name in worst), _MOST_SHOWN)
        words = f"the first samples go beyond the calibrated range of {listed}, and are clipped there"
        return [words], [TypedWarning("weak", words)] if shares[worst[0]] > _HARMFUL else []


def _beyond(value: Array, held: Range) -> int:
    return int(np.count_nonzero((value < held.low - held.step) | (value > held.high + held.step)))


def _source_name(graph: Graph, quantized: str) -> str:
    """Returns the name of the tensor that is quantized, where the file has one for it."""
    name = graph.reads[graph.producer[quantized]][0]
    while name.startswith("suiterun/") and graph.nodes[graph.producer[name]].op_type in ("Max", "Min"):
        name = graph.reads[graph.producer[name]][0]
    return quantized if name.startswith("suiterun/") else name
