"""The pairs of runs that must agree, for `batch`, `padding` and `cache`.

Every run is made from one step of the job's own inputs. So its values are valid, and one step can stand for them all
in a reproducer.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from suiterun.checks.feeds import GivenFeeds, Step, sizes_in
from suiterun.compare.positions import same_bits
from suiterun.graph import decoders
from suiterun.graph.decoders import CACHE_POSITIONS, MASK, POSITIONS, SCORES, TOKENS
from suiterun.graph.facts import axes_of
from suiterun.results.records import Invariant
from suiterun.spec.job import JobSpec
from suiterun.steps.feeds import SteppedFeeds
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array

Run = Callable[[Step], Values]
_PER_TOKEN = (TOKENS, POSITIONS, "token_type_ids", "inputs_embeds")


class CannotCheck(Exception):
    """These inputs give no pair of runs for an invariant."""


class Pair(NamedTuple):
    """Two runs. Along one axis, of `length` entries in the first run, the entries in `span` must be the same."""

    invariant: Invariant
    symptom: str  # What a user would see if they are not.
    first: Step
    second: Step
    kind: Literal["changed", "cut"]  # The second run has other values outside the span, or only the span.
    dimension: int | str  # The axis, as the file declares it.
    length: int
    span: slice
    rows: int = 1
    is_spare: bool = False  # It runs only where the others leave an output out, or to word their break more plainly.


class Pairs:
    """Makes the pairs of one job. Its methods raise CannotCheck."""

    def __init__(self, spec: JobSpec, start: Step) -> None:
        self._spec, self._start, self._facts = spec, start._replace(rows=None), spec.load.model.facts
        self._axes = {name: self._names_of_axes(name) for name in start.feeds if name in self._facts.inputs}

    def _names_of_axes(self, name: str) -> list[int | str]:
        """Returns the declared axes of an input. One that `dims` makes equal to another has that one's name."""
        space = self._spec.space
        derived = dict(space.derived if space else self._spec.inputs.sizes.derived)
        leaders = {own: text for own, text in derived.items() if text in self._spec.invariants.batch}
        return [leaders.get(str(axis), axis) for axis in axes_of(self._facts, name)]

    def of(self, invariant: Invariant, run: Run) -> Iterator[Pair]:
        """Yields an invariant's pairs. Only `cache` needs `run`, since its steps follow from each other."""
        if invariant == "cache":
            return self._of_cache(run)
        return self._of_batch() if invariant == "batch" else self._of_padding()

    def _step(self, feeds: Values, name: str) -> Step:
        declared = {own: axes_of(self._facts, own) for own in self._axes}
        sizes, uneven = sizes_in(declared, feeds)
        dims = {axis: size for axis, size in (self._start.dims | sizes).items() if axis not in uneven}
        return Step(name, dims, feeds)

    def _of_batch(self) -> Iterator[Pair]:
        start, sizes = self._start, sizes_in(self._axes, self._start.feeds)[0]
        batches = [name for name in self._spec.invariants.batch if sizes.get(name, 0) > 1]
        if not batches:
            raise CannotCheck("its inputs have only one row")
        for dimension in batches:
            rows = sizes[dimension]
            for row in (rows - 1, 0):
                alone = self._step(self._taking(dimension, [row]), f"row {row + 1} alone")
                words = f"row {row + 1} is not the same alone as in a batch of {rows}"
                yield Pair("batch", words, start, alone, "cut", dimension, rows, slice(row, row + 1))
            copies = self._step(self._taking(dimension, [rows - 1] * rows), f"row {rows} beside copies of itself")
            words, last = f"row {rows} changes when its neighbours do", slice(rows - 1, rows)
            yield Pair("batch", words, start, copies, "changed", dimension, rows, last, is_spare=True)
            if same_bits(copies.feeds, start.feeds):
                raise CannotCheck("all the rows of its inputs are alike")

    def _taking(self, dimension: str, rows: list[int]) -> Values:
        feeds = dict(self._start.feeds)
        for name, axes in self._axes.items():
            for axis in [place for place, own in enumerate(axes) if own == dimension]:
                if not isinstance(feeds[name], np.ndarray):
                    raise CannotCheck(f"no row can be taken out of {name}, which is no tensor")
                feeds[name] = feeds[name].take(rows, axis)
        return feeds

    def _of_padding(self) -> Iterator[Pair]:
        name, feeds = self._spec.invariants.mask or "", self._start.feeds
        mask, dimension, rule = feeds[name], self._axes[name][-1], self._spec.inputs.rules[name]
        length, axes = mask.shape[-1], self._token_axes(name)
        if (rule.given or self._spec.inputs.samples) and not np.isin(mask, (0, 1)).all():
            raise CannotCheck(f"{name} holds other values than 0 and 1")
        if TOKENS in feeds and name == MASK and TOKENS not in axes:
            raise CannotCheck(f"{name} is not as long as {TOKENS}; give a decoder `steps`")
        if length < 2:
            raise CannotCheck("its inputs have only one position")
        if isinstance(dimension, str):
            yield self._padded(axes, "cut")
        yield self._padded(axes, "changed")._replace(is_spare=True)

    def _padded(self, axes: dict[str, int], kind: Literal["changed", "cut"]) -> Pair:
        name, feeds = self._spec.invariants.mask or "", self._start.feeds
        mask, others = feeds[name], {own: axis for own, axis in axes.items() if own != name}
        length, rows = mask.shape[-1], len(mask) if mask.ndim > 1 else 1
        shown = max(length * 5 // 8, 1)
        feeds = feeds | {name: np.broadcast_to(np.arange(length) < shown, mask.shape).astype(mask.dtype)}
        padded = feeds | {own: _no_larger_than_shown(feeds[own], axis, shown) for own, axis in others.items()}
        if kind == "cut":
            second = self._step(feeds | _taken(feeds, axes, list(range(shown))), f"{shown} positions, with no padding")
            words = f"the answer for {shown} positions changes when they are padded to {length}"
        else:
            second = self._step(
                feeds | _taken(feeds, others, [*range(shown), *[0] * (length - shown)]), "other padding"
            )
            words = f"the answer depends on the positions that {name} hides"
        first = self._step(padded, f"{shown} positions, padded to {length}")
        return Pair("padding", words, first, second, kind, self._axes[name][-1], length, slice(shown), rows)

    def _token_axes(self, mask: str) -> dict[str, int]:
        """Finds the axis of positions in each input that has one: by its name, or else by its place and size."""
        feeds, dimension, shape = self._start.feeds, self._axes[mask][-1], self._start.feeds[mask].shape
        has_no_name = isinstance(dimension, int) or dimension.startswith(f"{mask}.")
        is_only_mask = sum("mask" in name.lower() for name in self._axes if name != mask) == 0
        found = {}
        for name, axes in self._axes.items():
            own = getattr(feeds[name], "shape", ())
            if isinstance(dimension, str) and dimension in axes and own[axes.index(dimension) :][:1] == shape[-1:]:
                found[name] = axes.index(dimension)
            elif own[: len(shape)] == shape and (name in (mask, *_PER_TOKEN) or (has_no_name and is_only_mask)):
                found[name] = len(shape) - 1
        return found

    def _of_cache(self, run: Run) -> Iterator[Pair]:
        """Decodes the prompt's own tokens again, so that every runtime gets the same ones."""
        inputs, prompt = self._spec.inputs, self._start.feeds[TOKENS]
        assert inputs.steps
        assert inputs.steps.decoding
        if prompt.shape[1] == 1 and decoders.gives_one_token(self._facts):
            raise CannotCheck("it may take only one token at a time")
        if MASK in self._start.feeds and not inputs.steps.decoding.mask_grows:
            raise CannotCheck(f"its {MASK} has a fixed length")
        steps = [self._unpadded_prompt()]
        feeds = SteppedFeeds(GivenFeeds(steps), replace(inputs, samples=None))
        for number, tokens in zip(range(1, inputs.steps.count), itertools.cycle(prompt.T), strict=False):
            feeds.advance(steps[-1], run(steps[-1]), None, tokens)
            steps.append(feeds.step(number)._replace(name=f"step {number + 1}"))
            if number in (1, inputs.steps.count - 1):  # A wrong step between them leaves its mark in the cache.
                yield self._against_one_pass(steps)

    def _unpadded_prompt(self) -> Step:
        feeds = self._start.feeds
        if MASK not in feeds or feeds[MASK].all():
            return self._start
        counted = np.arange(feeds[TOKENS].shape[1])
        whole = {MASK: np.ones_like(feeds[MASK])}
        if POSITIONS in feeds:
            whole[POSITIONS] = np.broadcast_to(counted, feeds[POSITIONS].shape).astype(feeds[POSITIONS].dtype)
        return self._start._replace(feeds=feeds | whole)

    def _against_one_pass(self, steps: list[Step]) -> Pair:
        first, last = steps[0].feeds, steps[-1].feeds
        assert self._spec.inputs.steps
        carried = {MASK, *self._spec.inputs.steps.carry.values()}
        per_token = [name for name in first if name not in carried and self._is_one_token(last[name], first[name])]
        per_token += [name for name in (TOKENS, POSITIONS, CACHE_POSITIONS) if name in first]
        feeds = first | {name: np.concatenate([step.feeds[name] for step in steps], -1) for name in per_token}
        feeds |= {MASK: last[MASK]} if MASK in last else {}
        rows, length = feeds[TOKENS].shape
        whole = self._step(feeds, f"one pass over {length} tokens")
        words = f"cached step {len(steps)} gives other {SCORES} than one pass over the same {length} tokens"
        span = slice(length - 1, length)
        return Pair("cache", words, whole, steps[-1], "cut", self._axes[TOKENS][1], length, span, rows)

    def _is_one_token(self, later: object, first: object) -> bool:
        shapes = getattr(later, "shape", ()), getattr(first, "shape", ())
        return bool(shapes[1] == self._start.feeds[TOKENS].shape != shapes[0])


def _taken(feeds: Values, axes: Mapping[str, int], positions: list[int]) -> Values:
    return {name: feeds[name].take(positions, axis) for name, axis in axes.items()}


def _no_larger_than_shown(value: Array, axis: int, shown: int) -> Array:
    """Keeps hidden ids from being the largest, since some models find the end of a text by that."""
    if value.dtype.kind not in "iu":
        return value
    clipped: Array = np.minimum(value, value.take(range(shown), axis).max(axis, keepdims=True))
    return clipped
