"""What planning needs to know of a model."""

import msgspec

from suiterun.storage.files import File
from suiterun.tensors.rankings import Ranking
from suiterun.tensors.types import Shape, ValueType


class Facts(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str  # Of the model's own file.
    inputs: dict[str, ValueType]  # Those with an initializer too.
    outputs: dict[str, ValueType]
    initialized: tuple[str, ...]
    operators: dict[str, int]
    opsets: dict[str, int]
    ir_version: int
    graph: str = ""
    version: int = 0
    producer: str = ""
    domain: str = ""
    description: str = ""
    table_sizes: dict[str, int] = {}  # For an input that indexes tables, the rows of the smallest.
    inner_inputs: dict[str, Shape] = {}  # Subgraphs' inputs that have named dimensions.
    external: tuple[str, ...] = ()
    unordered: tuple[Ranking, ...] = ()  # Outputs that may come in any order.
    narrow: tuple[str, ...] = ()  # What it has of fp16, bf16, "int8" and "blocks" of quantized weights.
    random: bool = False
    accumulates: bool = False  # A Scatter reduces into places that may repeat, where a runtime's threads can race.
    open_loops: bool = False
    open_scans: bool = False

    @property
    def required(self) -> list[str]:
        return [name for name in self.inputs if name not in self.initialized]

    @property
    def feedable(self) -> list[str]:
        """The inputs that may be fed. Before IR 4, an initializer was listed as an input but could not be fed."""
        return list(self.inputs) if self.ir_version >= 4 else self.required


class Model(msgspec.Struct, frozen=True):
    file: File  # Always binary.
    facts: Facts
    digest: str  # External weights included.


def axes_of(facts: Facts, name: str) -> list[int | str]:
    return [f"{name}.{index}" if axis is None else axis for index, axis in enumerate(facts.inputs[name].shape or ())]


def free_dimensions(facts: Facts) -> list[str]:
    return list(
        dict.fromkeys(axis for name in facts.required for axis in axes_of(facts, name) if isinstance(axis, str))
    )
