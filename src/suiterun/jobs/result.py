"""Turns a check's outcome into a job's result."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from suiterun.checks.check import Outcome
from suiterun.checks.stability import describe_run
from suiterun.errors import InputError
from suiterun.graph.opening import complaint_about
from suiterun.inputs.edge_values import LEFT_PADDING
from suiterun.results.identity import cpu_difference
from suiterun.results.records import Result
from suiterun.results.warnings import of_kind, warned
from suiterun.spec.job import Batch, Case, JobSpec
from suiterun.workers.cpu import processor
from suiterun.workers.slot import WorkerSlot


def result_of(outcome: Outcome, batch: Batch, case: Case, slot: WorkerSlot, stand_in_note: str) -> Result:
    spec, judged, draw = batch.spec, _share_judged(outcome, batch.spec), outcome.draw
    lines = _message(outcome, spec), stand_in_note, _checkers_word(outcome, spec, slot)
    result = replace(
        batch.result(case, outcome.cause, "\n".join(filter(None, lines))),
        reference=outcome.check.oracle.name if outcome.had_inputs and not case.is_invariants else None,
        draw=draw if draw is not None and spec.inputs.further_at(draw) else None,
        files=spec.files if outcome.verdict.blame == "model" and outcome.cause != "invariant" else (),
        log=outcome.log if outcome.cause else "",
        wrong=outcome.verdict.wrong if outcome.cause else (),
        threads=slot.threads if outcome.cause else None,
        retries=outcome.earlier_tries,
        flaky=bool(outcome.earlier_tries) and not outcome.cause,
        **(outcome.figures | {"judged": judged}),
    )
    if outcome.warnings or spec.inputs.further:
        result = warned(result, *outcome.warnings, *of_kind("coverage", _left_out(outcome, spec, judged)))
    if (fault := outcome.fault) and fault.cause != "cancelled" and outcome.cause != "reference":
        result = replace(result, phase=fault.phase, signal=fault.signal)
        if spec.is_random and re.search(spec.load.target.runtime_spec.too_new, fault.message):
            return replace(result, status="skipped", message="the random model's opset is newer than the runtime")
    if outcome.placement is None:
        return result
    return replace(
        result,
        seconds=round(outcome.seconds, 6),
        compiled=outcome.load_seconds is not None,
        load_seconds=round(outcome.load_seconds or 0.0, 6),
        nodes=outcome.placement.nodes,
        shapes=spec.load.shapes,
        shapes_reason=spec.load.shapes_reason,
        host=slot.host,
        device=slot.device.label if slot.device else None,
    )


def _message(outcome: Outcome, spec: JobSpec) -> str:
    draw, inputs, message = outcome.draw, spec.inputs, outcome.verdict.message
    if not outcome.cause or draw is None:
        return message if outcome.cause else outcome.note
    if outcome.cause == "mismatch" and spec.changed_since_recording:
        message += "\nthe model file has changed since this data was recorded; `suiterun record --force` accepts that"
    if outcome.cause == "mismatch" and spec.recorded_on and (words := cpu_difference(spec.recorded_on, processor())):
        message += f"\n{words}"
    if outcome.verdict.blame == "model" and outcome.cause == "mismatch" and _is_undeclared_conversion(spec):
        message += "\nif it is a conversion of that file, give that file as `previous`"
    if draw < 0 and spec.stable:
        return f"{describe_run(draw, spec.stable)}: {message}"
    if further := inputs.further_at(draw):
        if further.style == LEFT_PADDING:
            message += "\nit shows only with padding on the left, which a runtime's fused attention may not support"
        return f"with {further}: {message}"
    if inputs.repeats == 1 or outcome.fault or (outcome.verdict.draw is not None and not inputs.steps):
        return message
    return f"{message} (draw {draw // (inputs.steps.count if inputs.steps else 1) + 1} of {inputs.repeats})"


def _is_undeclared_conversion(spec: JobSpec) -> bool:
    old = spec.reference.model.facts if spec.reference and not spec.conversion else None
    return old is not None and not set(spec.load.model.facts.narrow) <= set(old.narrow)


def _checkers_word(outcome: Outcome, spec: JobSpec, slot: WorkerSlot) -> str:
    """Quotes ONNX's checker if it refuses the model, since a runtime that refuses it too is not at fault."""
    may_be_invalid = outcome.cause in ("load", "run", "reference")
    with suppress(InputError):
        if may_be_invalid and (complaint := complaint_about(spec.load.model, slot.cache)):
            return f"ONNX's checker refuses this model: {complaint}"
    return ""


def _share_judged(outcome: Outcome, spec: JobSpec) -> float | None:
    """Returns the share of the wide and special values that was judged. Each draw counts alike."""
    if not spec.inputs.further:
        return None
    styled = [draw for draw in outcome.left_out if (further := spec.inputs.further_at(draw)) and further.style]
    shares = outcome.judged + [0.0] * len(styled)
    return int(sum(shares) / len(shares) * 1000) / 1000 if shares else None


def _left_out(outcome: Outcome, spec: JobSpec, judged: float | None) -> Iterator[str]:
    for draw, reason in outcome.left_out.items():
        yield f"the draw with {spec.inputs.further_at(draw)} was left out: {reason}"
    if judged is not None and min(outcome.judged, default=1) < 1:
        yield (
            f"{1 - judged:.1%} of the wide and special values were left out: the two references disagree on them"
            + (", or fp16 cannot hold them" if spec.inputs.in_fp16 else "")
        )
