"""Which tolerance holds for an output."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Mode = Literal["values", "exact", "shape", "ignore"]
CEILINGS_OF_LOSS, FLOORS_OF_LOSS = ("kl", "perplexity"), ("mean_cosine", "rank_correlation")
LOSS_KEYS = (*CEILINGS_OF_LOSS, *FLOORS_OF_LOSS)
#: These are counted over all of a job's answers, for one output, in place of the test of each value.
COUNTED_KEYS = ("agree", "accuracy", "top", *LOSS_KEYS)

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
    kl: float | None = None
    perplexity: float | None = None
    mean_cosine: float | None = None
    rank_correlation: float | None = None
    by_rank: bool = False  # A limit that is counted over all answers is given, though it may be counted elsewhere.
    is_unjudged: bool = False  # Its values rightly differ from the old file's, and other judges answer for them.
    measured_on_new_file: float = 1  # What `measured` was, before that.

    @classmethod
    def for_precisions(cls, *precisions: str) -> "Tolerance":
        """Returns the fixed default for the coarsest of these precisions."""
        return cls(base=max(_BY_PRECISION[precision] for precision in precisions))

    @property
    def is_default(self) -> bool:
        """Whether no key gives this tolerance, so that it still has the fixed default's numbers."""
        return self.mode == "values" and self.measured is None and not (self.has_numbers or self.is_unjudged)

    @property
    def has_numbers(self) -> bool:
        return self.by_rank or any(figure is not None for figure in (self.rtol, self.atol, self.cosine, self.snr_db))

    @property
    def counts_classes(self) -> bool:
        return self.agree is not None or self.accuracy is not None

    def unjudged(self) -> "Tolerance":
        """Returns a tolerance that holds an output only to its shape, its NaNs and its infinities."""
        return replace(
            self, elementwise=False, measured=None, is_unjudged=True, measured_on_new_file=self.measured or 1
        )

    def for_same_file(self, base: float) -> "Tolerance":
        """Returns this tolerance for a comparison on one file. Limits on a loss have no part in that."""
        if self.mode != "values":
            return self
        if self.rtol is not None or self.atol is not None:
            return replace(self.default(), rtol=self.rtol, atol=self.atol, floored=self.floored, by_name=self.by_name)
        return replace(
            self.default().measured_by_default(), base=base, measured=self.measured or self.measured_on_new_file
        )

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


def main_output(names: Sequence[str]) -> str | None:
    """Returns the output that a model is used for, if that is plain."""
    return next(
        (name for name in ("logits", "sentence_embedding") if name in names), names[0] if len(names) == 1 else None
    )
