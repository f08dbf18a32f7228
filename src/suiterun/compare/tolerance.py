"""Which tolerance holds for an output."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Mode = Literal["values", "exact", "shape", "ignore"]
RANK_KEYS = ("agree", "accuracy", "top")  # These count the classes that are picked, and not the errors.

_BY_PRECISION = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2}
_BY_TYPE = {"float64": 1e-3, "float32": 1e-3, "complex64": 1e-3, "complex128": 1e-3, "float16": 1e-2}
_COARSEST = 5e-2
_LEAST_ATOL = 1e-7


class Tolerance(Struct, frozen=True):
    """The resolved tolerance of one output. `suite.keys.ToleranceKeys` is the form in which it is written."""

    mode: Mode = "values"
    base: float = 1e-3  # The fixed default for the precision, before the output's type is known.
    rtol: float | None = None
    atol: float | None = None
    floored: tuple[str, ...] = ()  # Those of `rtol` and `atol` that may be no tighter than the fixed default.
    elementwise: bool = True
    cosine: float | None = None
    snr_db: float | None = None
    measured: float | None = None  # Times what rounding explains.
    unasked: bool = False  # It is `measured` only because nothing else is given.
    mask: str | None = None
    mask_axes: tuple[int, ...] = ()  # For each axis of the mask, the output's.
    by_name: dict[str, float] = {}  # The figures that stand under `outputs`. Only these hold for integers.
    agree: float | None = None
    accuracy: float | None = None
    top: int = 1
    by_rank: bool = False  # `agree` or `accuracy` is given, though it may be counted elsewhere.

    @classmethod
    def for_precisions(cls, *precisions: str) -> "Tolerance":
        """Returns the fixed default for the coarsest of these precisions."""
        return cls(base=max(_BY_PRECISION[precision] for precision in precisions))

    @property
    def is_default(self) -> bool:
        """Whether no key gives this tolerance, so that it still has the fixed default's numbers."""
        figures = self.rtol, self.atol, self.cosine, self.snr_db, self.measured
        return self.mode == "values" and all(figure is None for figure in figures) and not self.by_rank

    def uncounted(self) -> "Tolerance":
        """Returns the tolerance for one answer of a job whose agreement is counted over all its answers."""
        return replace(self, agree=None, accuracy=None) if self.by_rank else self

    def default(self) -> "Tolerance":
        return Tolerance(base=self.base, mask=self.mask, mask_axes=self.mask_axes)

    def measured_by_default(self) -> "Tolerance":
        return replace(self, measured=1, elementwise=False, unasked=True) if self.is_default else self

    def as_measured(self) -> "Tolerance":
        """Returns `measured` in place of this tolerance, under the same mask."""
        return replace(self.default(), measured=self.measured or 1, elementwise=False)

    def in_numbers(self) -> "Tolerance":
        """The fixed default in place of `measured`."""
        return self.default() if self.measured else self

    def for_floats(self, dtypes: Sequence[str], largest: float) -> tuple[float, float]:
        """Returns `rtol` and `atol`, given the types on both sides and the largest expected magnitude."""
        default_rtol = max(self.base, *[_BY_TYPE.get(dtype, _COARSEST) for dtype in dtypes])
        default_atol = max(default_rtol * min(1.0, largest), _LEAST_ATOL)
        return self.bound("rtol", default_rtol), self.bound("atol", default_atol)

    def bound(self, name: Literal["rtol", "atol"], default: float) -> float:
        given = self.rtol if name == "rtol" else self.atol
        if given is None:
            return default
        return max(given, default) if name in self.floored else given
