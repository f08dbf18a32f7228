"""Damages one value, row or column of a table. A value's like are the others in its column that are not masked."""

import zlib

import numpy as np

MASKED = -1e4


def damaged(right, seed):
    """Negated, zeroed, swapped or moved, so that some value changes by a tenth of the size of its like or more."""
    random = np.random.default_rng([seed, zlib.crc32(right.tobytes())])
    table = right.reshape(len(right), -1).astype(float)
    shown = table > MASKED
    sizes = np.sqrt((table**2 * shown).sum(0) / shown.sum(0).clip(1))
    tenths = sizes / 10 if right.dtype.kind == "f" else np.ceil(sizes / 10).clip(1)
    while True:
        row, column = (random.integers(length) for length in table.shape)
        part = [np.s_[row, column], np.s_[row, :], np.s_[:, column]][random.integers(3)]
        swapped = np.roll(table, 1, 0)
        other = [-table, 0 * table, np.where(swapped > MASKED, swapped, table), table + tenths][random.integers(4)]
        wrong = table.copy()
        wrong[part] = np.where(shown, other, table)[part]
        wrong = wrong.astype(right.dtype if right.dtype.kind == "f" else np.int64).astype(right.dtype)
        if (np.abs(wrong - table) >= 0.99 * tenths)[shown & (tenths > 0)].any():
            return wrong.reshape(right.shape)
