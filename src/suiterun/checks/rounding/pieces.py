"""Judges a graph in pieces, each fed the reference's values, so that one flipped step cannot spread."""

from suiterun.checks.feeds import Step
from suiterun.checks.rounding.measurer import CannotMeasure, CutGraph, Measurement, Measurer
from suiterun.checks.rounding.readings import WIDE, AllowanceReader, ProvesNothing, Readings, shapes_in, zeros_like
from suiterun.errors import some
from suiterun.tensors.rankings import in_usual_order
from suiterun.tensors.raw import Values

_ANOTHER_TENSOR = 30  # Times the allowance.
_RECUTS = 2


def read_in_pieces(measurer: Measurer, reader: AllowanceReader, step: Step, names: list[str]) -> Readings:
    """Of the outputs `names`, and of the tensors at the cuts. Raises CannotMeasure or ProvesNothing.

    A file that is wired in another way may give a name to another tensor. So a cut that is far off is closed, to see
    whether the difference is gone by the next one. A real fault's is not.
    """
    closed: set[str] = set()
    failures: list[Readings] = []
    for _ in range(1 + _RECUTS):
        pieces = measurer.pieces(step, closed)
        outputs = in_usual_order(measurer.target_in_pieces(pieces), reader.fixed.unordered)
        measurement, readings = _read(measurer, reader, pieces, outputs, names)
        if readings.share <= 1:
            _require_proof(reader, pieces, measurement, outputs, readings)
            return readings
        failures.append(readings)
        strangers = readings.beyond(_ANOTHER_TENSOR).keys() & pieces.at_cuts.keys()
        if pieces.same_wiring or not strangers:
            break
        closed |= strangers
    return failures[0]


def _read(
    measurer: Measurer, reader: AllowanceReader, pieces: CutGraph, outputs: Values, names: list[str]
) -> tuple[Measurement, Readings]:
    measurement = measurer.in_pieces(pieces, closer=False)
    judged, right = list(dict.fromkeys([*pieces.at_cuts, *names])), measurement.baseline
    if unlike := [name for name in judged if name not in outputs or shapes_in(outputs[name]) != shapes_in(right[name])]:
        raise CannotMeasure(f"in pieces, {some(unlike)} has another shape than in the reference")
    readings = reader.read(measurement, outputs, right, judged)
    if readings.need_more_draws(measurement):
        measurement = measurer.in_pieces(pieces, closer=True)
        readings = reader.read(measurement, outputs, right, judged)
    return measurement, readings


def _require_proof(
    reader: AllowanceReader, pieces: CutGraph, measurement: Measurement, outputs: Values, found: Readings
) -> None:
    right = measurement.baseline
    wide = [name for name, reading in found.items() if reading.excess.width > WIDE]
    if pieces.missing > len(pieces.at_cuts) and reader.beyond_default(outputs, right, wide):
        raise CannotMeasure("the two files share too few tensors for the graph to be judged in pieces")
    if blind := reader.blind_to(zeros_like(right), measurement, right, list(found)):
        raise ProvesNothing(f"even in pieces, rounding explains so much that zeros would pass for {some(blind)}")
