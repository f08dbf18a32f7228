"""Values as they cross between suiterun and a runtime. Specs are read early, so this does not import NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

#: By name: an array, a list for a sequence, a dict for a map, or None for an empty optional.
Values = dict[str, Any]


@dataclass(frozen=True)
class RawTensor:
    """A tensor of a type that NumPy lacks, such as `bfloat16` or `int4`: one unsigned integer an element."""

    dtype: str
    bits: NDArray[np.unsignedinteger[Any]]
