"""Gives each narrow weight its source's values back, and notes those that are no rounding of any."""

from typing import BinaryIO, NamedTuple

import numpy as np
import onnx

from suiterun.conversion.narrow_weights import NarrowWeight
from suiterun.conversion.sources import Match, SourceWeights
from suiterun.rounding.traits import SMALL
from suiterun.rounding.variants import move_out

_MOSTLY_LOST = 0.7  # Of a matrix's size. Two bits lose about half of that.


class Stray(NamedTuple):
    """A weight that is no rounding of its source."""

    words: str
    is_matrix: bool
    node: str
    op: str


class Restorer:
    """Writes the float weights of an undone graph to its one file of weights, as they come."""

    def __init__(self, sources: SourceWeights | None, stream: BinaryIO) -> None:
        """With no `sources`, each weight keeps the values that it stands for."""
        self.sources, self._stream = sources, stream
        self.source_of: dict[str, str] = {}  # By the restored tensor's name.
        self.strays: list[Stray] = []
        self.without_source: list[str] = []  # Matrices of a shape that the source does not have.
        self.restored = self.matrices = 0
        self.most_steps = 0.0

    def restore(self, weight: NarrowWeight, name: str) -> onnx.TensorProto:
        """Returns the float tensor, under this name, that takes a narrow weight's place."""
        values, match = weight.values, self.sources.nearest(weight) if self.sources else None
        is_matrix = sum(size > 1 for size in values.shape) > 1
        self.matrices += is_matrix
        if match and (flaw := _flaw(weight, match, is_matrix)):
            # A converter may add a constant of its own. If one has changed, the outputs will show that.
            if values.size > 1:
                node, op = (weight.reader.name, weight.reader.op_type) if weight.reader else ("", "")
                self.strays.append(Stray(f"{_described(weight)} {flaw}", is_matrix, node, op))
        elif match:
            values, self.source_of[name] = match.values.astype(np.float32, copy=False), match.name
            self.restored, self.most_steps = self.restored + 1, max(self.most_steps, match.steps)
        elif is_matrix:
            self.without_source.append(weight.name)
        tensor = onnx.numpy_helper.from_array(values, name)
        if values.size > SMALL:
            move_out(tensor, self._stream)
        return onnx.TensorProto.FromString(tensor.SerializeToString())  # Or it would keep the values' memory.


def _flaw(weight: NarrowWeight, match: Match, is_matrix: bool) -> str:
    if not match.is_rounding:
        which = (
            f"{match.beyond:,} of its {weight.values.size:,} values lie up to {match.steps:.3g} steps from {match.name}"
        )
        return f"is not a rounding of its source: {which}, the nearest weight there"
    if is_matrix and weight.is_quantized:
        sampled = [own.flat[:: max(own.size >> 16, 1) | 1] for own in (weight.values, match.values)]
        if np.linalg.norm(sampled[0] - sampled[1]) > _MOSTLY_LOST * np.linalg.norm(sampled[1]):
            return f"has so large a scale that most of {match.name} is rounded away"
    return ""


def _described(weight: NarrowWeight) -> str:
    """Names a weight as its author would, such as "the bias of conv1"."""
    if not (reader := weight.reader):
        return f"the weight {weight.name}"
    layer = reader.op_type.removeprefix("QLinear").removeprefix("Q")
    role = "bias" if weight.values.ndim == 1 and layer in ("Conv", "ConvTranspose", "Gemm", "Add") else "weight"
    return f"the {role} of {reader.name or reader.output[0]} ({weight.name})"
