"""Compares a batch of samples one by one, without the rows that fill it up and the tokens that pad it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from suiterun.compare.outputs import Comparison, compare
from suiterun.compare.tolerance import Tolerance
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, Shape, ValueType

_NAME_IN_MESSAGES = 60
_SHORTEST_PART = 4  # Of a word that a runtime has cut or split.


class Tag(NamedTuple):
    number: int  # From 1.
    name: str
    label: int | Array | None = None  # An array has one for each token, and -1 where there is none.

    def __str__(self) -> str:
        return f"sample {self.number} ({self.name[:_NAME_IN_MESSAGES]}{'…' * (len(self.name) > _NAME_IN_MESSAGES)})"


class Part(NamedTuple):
    sample: int | None  # Its place in the batch. None for the outputs that have no axis for the samples.
    got: Values
    want: Values
    feeds: Values  # The masks that tolerances name.
    row: int | None = None


class Rows(NamedTuple):
    """Which rows of a batch belong to which sample. Each sample has one row, unless a lone sample has them all."""

    samples: Sequence[Tag]
    size: int  # 0 where the inputs have no common first axis.
    real: int  # The first so many. The others only fill a fixed batch.
    tokens: Array | None  # For each row and position, whether it is no padding.
    row_axis: int | str | None  # As the model's inputs declare them.
    token_axis: int | str | None
    outputs: dict[str, ValueType]
    is_private: bool = False  # No message may quote the samples.

    def __str__(self) -> str:
        first, last = self.samples[0], self.samples[-1]
        return str(first) if first is last else f"samples {first.number} to {last.number}"

    def without_quotes(self, text: str, feeds: Values) -> str:
        """A runtime's words, less any that stand in private samples which it was given as strings."""
        if not (self.is_private and text):
            return text
        tensors = [value for value in feeds.values() if isinstance(value, np.ndarray) and value.dtype.kind in "OU"]
        given = "\n".join(f"{item}\n{item!a}" for tensor in tensors for item in tensor.flat).lower()
        words = set(re.findall(r"\w+", given))

        def shown(found: re.Match[str]) -> str:
            word = found[0].lower()
            return "***" if word in words or (len(word) >= _SHORTEST_PART and word in given) else found[0]

        return re.sub(r"\w+", shown, text) if given else text

    def without_padding(self, got: Values, want: Values) -> Values:
        """Returns `got` with the expected values in place of its padding."""
        if self.real == self.size and (self.tokens is None or self.tokens.all()):
            return got
        cleaned = dict(got)
        for name, (rows, token_axes) in self._axes(got, want).items():
            shape = want[name].shape
            counts = _along(np.arange(self.size) < self.real, (rows,), shape)
            for axis in token_axes:
                assert self.tokens is not None
                counts = counts & _along(self.tokens, (rows, axis), shape)
            if not counts.all():
                cleaned[name] = np.where(counts, got[name], want[name].astype(got[name].dtype))
        return cleaned

    def sample_at(self, outputs: Values, name: str, flat_index: int) -> Tag | None:
        """The sample to which one value of an output belongs, if that output has rows."""
        if not (axes := self._axes(outputs, outputs).get(name)):
            return None
        row = int(np.unravel_index(flat_index, outputs[name].shape)[axes[0]])
        return self.samples[min(row, len(self.samples) - 1)]

    def parts(self, got: Values, want: Values, tolerances: dict[str, Tolerance], feeds: Values) -> Iterator[Part]:
        axes = self._axes(got, want)
        masks = {name: own.mask for name, own in tolerances.items() if own.mask and own.mask_axes and name in axes}
        axes = {name: own for name, own in axes.items() if name not in masks or own[0] == tolerances[name].mask_axes[0]}
        for row in range(self.real if axes else 0):
            part = Part(min(row, len(self.samples) - 1), {}, {}, {}, row)
            part.feeds.update({mask: feeds[mask][row : row + 1] for mask in masks.values() if mask in feeds})
            for name, (rows, token_axes) in axes.items():
                for side, whole in ((part.got, got), (part.want, want)):
                    side[name] = self._row_of(whole[name], row, rows, [] if name in masks else token_axes)
            yield part
        rest = [{name: value for name, value in side.items() if name not in axes} for side in (got, want)]
        if any(rest):
            yield Part(0 if len(self.samples) == 1 else None, rest[0], rest[1], feeds)

    def _row_of(self, tensor: Array, row: int, rows: int, token_axes: list[int]) -> Array:
        own = tensor[(*[slice(None)] * rows, slice(row, row + 1))]
        for axis in token_axes:
            assert self.tokens is not None
            own = own.compress(self.tokens[row], axis)
        return own

    def _axes(self, got: Values, want: Values) -> dict[str, tuple[int, list[int]]]:
        """Returns the axis of the rows and the axes of the tokens, for each output that has rows."""
        found = {}
        for name, tensor in want.items() if self.size else ():
            if not (isinstance(tensor, np.ndarray) and getattr(got.get(name), "shape", None) == tensor.shape):
                continue
            declared = self.outputs[name].shape if name in self.outputs else None
            names = _axis_names(declared, tensor.shape)
            fitting = [axis for axis, size in enumerate(tensor.shape) if size == self.size]
            named = [axis for axis in fitting if isinstance(self.row_axis, str) and names[axis] == self.row_axis]
            may_be_first = fitting[:1] == [0] and (not isinstance(names[0], int) or names[0] == self.row_axis)
            if named or may_be_first:
                rows = named[0] if named else 0
                found[name] = rows, self._token_axes(tensor.shape, names, rows)
        return found

    def _token_axes(self, shape: tuple[int, ...], names: Shape, rows: int) -> list[int]:
        """Finds the tokens' axes.

        A last axis counts only by its name, since it may be as long as the text by chance.
        """
        if self.tokens is None:
            return []
        fitting = [axis for axis, size in enumerate(shape) if size == self.tokens.shape[1] and axis != rows]
        named = [axis for axis in fitting if isinstance(self.token_axis, str) and names[axis] == self.token_axis]
        inner = [axis for axis in fitting if axis < len(shape) - 1]
        return (
            named or [axis for axis in inner if not isinstance(names[axis], int) or names[axis] == self.token_axis][:1]
        )


def _axis_names(declared: Shape | None, shape: tuple[int, ...]) -> Shape:
    """Returns an output's axis names. A declared size that does not fit is an exporter's example, and is dropped."""
    if declared is None or len(declared) != len(shape):
        return (None,) * len(shape)
    pairs = zip(declared, shape, strict=True)
    return tuple(None if isinstance(name, int) and name != size else name for name, size in pairs)


def _along(values: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return values.transpose(np.argsort(axes)).reshape(sizes)


def compare_rows(
    got: Values, want: Values, tolerances: dict[str, Tolerance], feeds: Values, any_float_width: bool, rows: Rows
) -> Comparison:
    """Compares a batch sample by sample. The message for an output is about its worst sample."""
    whole = Comparison(by_sample=[(0.0, 0.0)] * len(rows.samples))
    found = [
        (part.sample, compare(part.got, part.want, tolerances, part.feeds, any_float_width, rows.is_private))
        for part in rows.parts(got, want, tolerances, feeds)
    ]
    for sample, own in sorted(found, key=lambda item: (bool(item[1].malformed), _margin(item[1]))):
        where = str(rows if sample is None else rows.samples[sample])
        whole.wrong = {name: f"{where}: {words}" for name, words in own.wrong.items()} | {
            name: words for name, words in whole.wrong.items() if name not in own.wrong
        }
        whole.malformed |= own.malformed
        whole.rough |= own.rough
        whole.error = max(whole.error, own.error)
        whole.margins |= {name: max(share, whole.margins.get(name, 0)) for name, share in own.margins.items()}
        whole.histogram = own.histogram or whole.histogram
        whole.compared += own.compared
        whole.tensors_with_values += own.tensors_with_values
        whole.tensors_without_finite += own.tensors_without_finite
        for place in range(len(rows.samples)) if sample is None else [sample]:
            whole.by_sample[place] = max(whole.by_sample[place], (_margin(own), own.error))
    whole.warnings = [words for words in found[0][1].warnings if all(words in own.warnings for _, own in found)]
    return whole


def _margin(found: Comparison) -> float:
    """Returns a sample's margin. It is over 1 for whatever is wrong, and 0 where the tolerance measures nothing."""
    return np.inf if found.wrong and found.margin <= 1 else round(found.margin, 12)
