"""How a job's inputs come about: by rules, in further draws, from samples, or step by step."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from suiterun.graph.facts import Facts, Model
from suiterun.spec.space import OtherSizes
from suiterun.spec.uses import Uses
from suiterun.storage.files import File, digest_of, digest_of_file
from suiterun.suite.keys import Kind
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, ValueType

Style = Literal["large", "tiny", "large mean", "padding on the left", "zeros and ties", "NaN and infinities"]


class InputRule(msgspec.Struct, frozen=True):
    type: ValueType
    shape: tuple[int | str, ...]  # Sizes and dimension names.
    kind: Kind
    argument: Any = None
    file: File | None = None
    given: bool = False  # The suite says what the values are.

    @property
    def is_random(self) -> bool:
        return self.kind in ("range", "normal", "mask")

    @property
    def is_one_value(self) -> bool:
        """Whether the rule gives the same number everywhere, in every case."""
        if self.kind in ("range", "value"):
            return len(set(np.ravel(self.argument))) == 1
        return self.kind == "fill" and not isinstance(self.argument, str)

    def sizes(self, dims: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([dims[axis] if isinstance(axis, str) else axis for axis in self.shape])


class FurtherDraw(Struct, frozen=True):
    kind: str  # One of `values`, or BRANCH.
    style: Style | None = None
    selection: dict[str, float] = {}

    def __str__(self) -> str:
        if self.style == "padding on the left":
            return self.style
        if self.style:
            return f"{self.kind} values ({self.style})"
        return ", ".join(f"{name} = {value:g}" for name, value in self.selection.items()) + " (another branch)"


class Decoding(Struct, frozen=True):
    counted: tuple[str, ...]  # The positions that no rule gives for the prompt.
    mask_grows: bool


class Steps(Struct, frozen=True):
    count: int
    carry: dict[str, str]  # Output to input.
    decoding: Decoding | None
    may_grow: bool  # In a way that cannot be foreseen.


class Sample(NamedTuple):
    name: str
    values: Values  # The inputs as a batch of this one sample would have them.
    label: int | Array | None = None  # Where its source gives one.


class SampleSource(Struct, frozen=True):
    """One kind of file that holds samples. Its methods raise InputError."""

    files: tuple[File, ...]

    @property
    def gives_labels(self) -> bool:
        return False

    def total(self) -> int:
        raise NotImplementedError

    def read(self, start: int) -> Iterator[Sample]:
        raise NotImplementedError

    def first(self, count: int) -> "SampleSource":
        """Returns this source without the files that only later samples need."""
        return self

    def files_behind(self, start: int, stop: int) -> tuple[File, ...]:
        """Returns the files that these samples are read from."""
        return self.files


class Padding(Struct, frozen=True):
    """How lines of text get one length."""

    values: dict[str, int] | None  # By input; the others take 0. None where the padding token is not known.
    length: int | None  # None for that of the batch's longest.
    on_left: bool


class SampleSet(Struct, frozen=True):
    source: SampleSource
    labels: File | None
    count: int
    inputs: dict[str, ValueType]  # Those that the samples give.
    batch: int
    fills_batch: bool  # The model's batch is fixed, so a short one repeats its last sample.
    padding: Padding | None = None
    classes: tuple[str, ...] = ()  # For labels that are names.
    end_tokens: tuple[int, ...] = ()  # After one of them, a decoder's steps count for nothing.

    @property
    def has_labels(self) -> bool:
        return self.labels is not None or self.source.gives_labels

    @property
    def batches(self) -> int:
        return math.ceil(self.count / self.batch)

    def paths(self) -> list[str]:
        return [file.path for file in (*self.source.files, self.labels) if file]

    def without_paths(self) -> "SampleSet":
        return replace(self, source=replace(self.source, files=()), labels=None)


class InputSpec(Struct, frozen=True):
    """How a job's inputs come about. `facts` are of the model that they are made for."""

    facts: Facts
    rules: dict[str, InputRule]
    seed: int
    repeats: int
    uses: Uses = Uses()
    model: Model | None = None  # If there is anything to look up in it. `uses` is left empty for stored data.
    further: tuple[FurtherDraw, ...] = ()
    in_fp16: bool = False  # Further draws keep to its range.
    samples: SampleSet | None = None
    sizes: OtherSizes = OtherSizes()
    steps: Steps | None = None
    publishes_samples: bool = False

    @property
    def has_private_samples(self) -> bool:
        """Whether the samples' content must stay out of the reports, with whatever would give it away."""
        return self.samples is not None and not self.publishes_samples

    @property
    def is_streamed(self) -> bool:
        """Whether the reference runs beside the target, because the draws are many or follow from each other."""
        return self.samples is not None or self.steps is not None

    @property
    def starts(self) -> int:
        return self.samples.batches if self.samples else self.repeats

    @property
    def draws(self) -> int:
        """The number of draws. The plain ones come first, and each step counts as one."""
        return self.starts * (self.steps.count if self.steps else 1) + len(self.further)

    def further_at(self, draw: int) -> FurtherDraw | None:
        return self.further[draw - self.repeats] if 0 <= draw - self.repeats < len(self.further) else None

    def paths(self) -> list[str]:
        return [*self.rule_paths(), *(self.samples.paths() if self.samples else ())]

    def rule_paths(self) -> list[str]:
        return [rule.file.path for rule in self.rules.values() if rule.file]

    def rules_digest(self) -> str:
        """Returns a digest of the rules that the suite gives. The default rules belong to suiterun's version."""
        given = [
            (name, rule.kind, rule.argument, rule.file and digest_of_file(rule.file.path))
            for name, rule in self.rules.items()
            if rule.given
        ]
        return digest_of(ascii(given))[:16]
