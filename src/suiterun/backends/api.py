"""The contract between a worker and a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


class NotInstalled(Exception):
    """The runtime is absent, which an `optional` target forgives. Say what to install."""


class NoAdapter(NotInstalled):
    """The runtime found nothing to run on. That is forgiven only where suiterun found no GPU either."""


class Unsupported(Exception):
    """The backend cannot carry this model or value."""


class CannotCarry(Unsupported):
    """The limit is suiterun's or a binding's, and not the runtime's."""


@dataclass(frozen=True)
class Runtime:
    """What a backend says of itself. `files` tell two builds of one version apart."""

    name: str
    version: str
    files: Sequence[str] = ()
    binding: str = ""
    adapter: str = ""
    software: bool = False


@dataclass(frozen=True)
class Signature:
    """An input or an output, as the model declares it."""

    dtype: str | None  # NumPy's name for the type of its elements.
    shape: Sequence[int | str | None] | None  # A free axis has its name, or None. It is None if the rank is unknown.
    is_tensor: bool = True  # Otherwise it is a sequence, a map or an optional.


@dataclass(frozen=True)
class LoadRequest:
    path: str
    outputs: dict[str, int | None]  # Each output's rank, in the graph's order.
    threads: int
    # For each input and axis, [min, max, optimal sizes]. Given only where the target compiles for shapes.
    ranges: dict[str, list[tuple[int, int, list[int]]]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)  # Named dimensions, under `shapes: static`.
    fed_initializers: Sequence[str] = field(default_factory=list)
    open_loops: bool = False  # Some Loop has no small, constant trip count...
    open_scans: bool = False  # ...and such a Loop has scan outputs.
    engine_folder: str | None = None
    profile_prefix: str | None = None
    shares_cores: bool = False  # The reference computes at the same time, so idle threads should not spin.
    # Of those in `ranges`, the ones whose every size the model itself declares.
    fixed_inputs: Sequence[str] = field(default_factory=list)
    # In the graph's order. The inputs are those that a run feeds.
    input_signatures: dict[str, Signature] = field(default_factory=dict)
    output_signatures: dict[str, Signature] = field(default_factory=dict)
    # For TensorRT: the shapes of the inputs that come first, and the values of those that may give a shape.
    first_shapes: dict[str, list[int]] = field(default_factory=dict)
    first_values: dict[str, list[int]] = field(default_factory=dict)
    saves_memory: bool = False  # The runs only measure rounding, so the runtime need not behave as it does for users.


class Session(ABC):
    """One loaded model."""

    #: (provider, node name, operator) for each node, where the runtime can leave some to the CPU.
    placement: Sequence[tuple[str, str, str]] | None = None
    #: The provider that was asked for, if the `min_offload` rule applies to it.
    provider: str | None = None
    warnings: Sequence[str] = ()
    #: The inputs whose `first_values` were compiled in. Other values, or other shapes, then take another load.
    tied_to: Sequence[str] = ()

    @abstractmethod
    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """Returns the outputs by name, in host memory, once the device has finished."""

    def end_profile(self) -> str | None:
        """The path of a Chrome trace, if one was asked for and the runtime can write one."""
        return None


class Backend(ABC):
    def __init__(self, target: dict[str, Any]) -> None:
        """`target` holds the suite's keys for it, such as `options` and `precision`."""
        self.target = target

    @abstractmethod
    def describe(self) -> Runtime: ...

    @abstractmethod
    def load(self, request: LoadRequest) -> Session: ...


def mapped_files(fragment: str) -> list[str]:
    """The shared libraries in this process whose file name holds `fragment`."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    except OSError:
        return []
    return sorted(path for path in paths if fragment in path.rsplit("/", 1)[1])
