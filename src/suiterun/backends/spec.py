"""What suiterun must know of a runtime without importing it. A spec is read in the parent, never in a worker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Literal

from suiterun.backends.scripting import ScriptParts, ScriptRequest

Vendor = Literal["nvidia", "amd", "any", "none"]
PassesWith = Callable[..., bool]

#: The keys of a target that only some runtimes take.
RUNTIME_KEYS = ("device", "provider", "product", "optimization", "session", "libraries", "engine_cache", "min_offload")


@dataclass(frozen=True, kw_only=True)
class TargetSettings:
    """The keys of a target that concern its runtime, with variables expanded."""

    backend: str
    provider: str = "cpu"
    device: str = "gpu"
    product: str = "tensorrt"
    precision: str = "fp32"
    optimization: str = "all"
    shapes: str = "auto"
    min_offload: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    session: dict[str, Any] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    python: str = ""
    packages: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    engine_cache: bool = False
    compile_only: bool = False
    vendor: Vendor = "none"

    def for_backend(self) -> dict[str, Any]:
        """All that decides its answers, as a `Backend` gets it. Two targets that are equal in this are one."""
        keys = {name: getattr(self, name) for name in _BACKENDS_KEYS}
        return keys | {name: own for name, default in _ONLY_IF_SET.items() if (own := getattr(self, name)) != default}


#: Stored digests of targets cover the other keys even where they have their defaults.
_ONLY_IF_SET = {"packages": (), "product": "tensorrt", "compile_only": False}
_BACKENDS_KEYS = [
    key.name for key in fields(TargetSettings) if key.name not in ("engine_cache", "vendor", *_ONLY_IF_SET)
]


@dataclass(frozen=True)
class Workload:
    """A model and its sweep, for deciding whether one compile can serve every shape."""

    operators: Collection[str]
    input_shapes: Mapping[str, Sequence[int | str | None]]
    varying: Mapping[str, tuple[int, int]]  # Each dimension's least and greatest size.
    cases: int


class Spec:
    """What suiterun knows of a runtime without importing it. The defaults suit one of which nothing is known."""

    #: Its built-in targets: a name, to keys as a suite would write them.
    targets: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    #: Which of `RUNTIME_KEYS` it takes, and the names in its `options`. None leaves them unchecked.
    keys: Collection[str] | None = None
    options: Collection[str] | None = None
    #: How the inherited variables begin that can change its answers.
    variables: tuple[str, ...] = ()
    #: How its errors say, in lower case, that it lacks something, as opposed to failing at it.
    unsupported_words: tuple[str, ...] = (
        *("not implemented", "not yet implemented", "unsupported", "not supported", "not yet supported"),
        *(
            "not currently supported",
            "does not support",
            "doesn't support",
            "not_implemented",
            "registered or supported",
        ),
    )
    #: An expression for its error about a model whose opset or IR version is newer than itself.
    too_new = "(?!)"
    #: An expression for the errors after which nothing works in that process again.
    device_errors = r"CUDA|CUDNN|CUBLAS|\bHIP|\bhip[A-Z]|rocblas|MIOpen|[Dd]evice.{0,10}lost|[Oo]ut of memory"

    def vendor(self, target: TargetSettings) -> Vendor:
        """Returns the vendor whose GPUs the target needs, where the suite does not say."""
        return "none"

    def precisions(self, target: TargetSettings) -> Sequence[str] | None:
        """The values of `precision` that it offers. None leaves it unchecked."""
        return None

    def rough_operators(self, target: TargetSettings) -> Mapping[str, float]:
        """The operators that its vendor documents as approximate. A result may be off by so much times 1 + its size."""
        return {}

    def mistakes(self, target: TargetSettings) -> Iterable[tuple[str, str]]:
        """Yields the target's other mistakes, each as the key at fault and words for the user."""
        return ()

    def environment(self, target: TargetSettings) -> dict[str, str]:
        """Variables for its workers. The target's own `env` wins."""
        # TensorRT allows TF32 by default and has no option against it; NVIDIA's libraries all obey this variable.
        strict = target.vendor == "nvidia" and target.precision != "tf32"
        return {"NVIDIA_TF32_OVERRIDE": "0"} if strict else {}

    def compiles(self, target: TargetSettings) -> bool:
        """Whether it is told the sizes to come."""
        return True

    def needed_settings(
        self, target: TargetSettings, threads: int, passes_with: PassesWith
    ) -> Iterator[tuple[str, str]]:
        """Yields the settings that a failure needs, each with its value. Triage tries `shapes` by itself.

        `passes_with(key=value)` runs the failing model with other keys. The runtime was given so many `threads`.
        """
        if target.precision != "fp32" and "fp32" in (self.precisions(target) or ()) and passes_with(precision="fp32"):
            yield "precision", target.precision

    def may_leave_nodes(self, target: TargetSettings) -> bool:
        """Whether it can hand some of a graph to the CPU, so that `min_offload` applies."""
        return target.provider != "cpu"

    def against_dynamic(self, target: TargetSettings, workload: Workload) -> str | None:
        """Returns a reason to compile for each shape under `shapes: auto`, instead of once for their ranges."""
        return None


class BuiltInSpec(Spec):
    """What only the runtimes that ship with suiterun need. It is not part of the public interface."""

    backend_class: str  # As `module:name`.
    #: The key whose presence chooses this backend for a target.
    implied_by: str | None = None
    #: Other runners' names for its targets.
    aliases: Mapping[str, str] = MappingProxyType({})
    #: Further `options` for a target that gives the expected outputs, and is not itself under test.
    reference_options: Mapping[str, Any] = MappingProxyType({})
    #: False where a scalar has the shape [1].
    has_rank_0 = True
    #: False where it refuses weights that lie beside the file that a model is a link to, as in a hub's cache.
    follows_linked_model = True
    #: An expression for what stands before the reason in its errors.
    error_preamble = "(?!)"
    #: True where its `LoadRequest` must have the signatures, `first_shapes` and `first_values`.
    needs_first_inputs = False

    def needs_one_optimum(self, target: TargetSettings) -> bool:
        """Whether the optimal sizes of all dimensions must together make inputs that the model takes."""
        return False

    def runtime_name(self, target: TargetSettings) -> str:
        return target.backend

    def usual_provider(self, written: str) -> str:
        """The one spelling of a provider that has several."""
        return written

    def script_parts(self, request: ScriptRequest) -> ScriptParts:
        """Returns the lines of a script that does what the worker does, without suiterun. May raise Unsupported."""
        raise NotImplementedError

    def inherited(self, variables: dict[str, str]) -> dict[str, str]:
        """What workers get of suiterun's own variables. It holds for all, since a plugin may wrap this runtime."""
        return variables
