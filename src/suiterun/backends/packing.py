"""Elements of under 8 bits, as runtimes hold them: several to a byte, the first in its lowest bits."""

from __future__ import annotations

from typing import Any

import numpy as np


def packed(elements: Any, width: int) -> Any:
    return np.packbits(np.unpackbits(elements.reshape(-1, 1), axis=1, count=width, bitorder="little"), None, "little")


def unpacked(content: Any, width: int, count: int) -> Any:
    """Unpacks elements of under 8 bits into a byte each."""
    fields = np.unpackbits(content, count=count * width, bitorder="little").reshape(-1, width)
    return np.packbits(fields, axis=1, bitorder="little").reshape(-1)
