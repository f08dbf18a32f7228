"""Feeds of a model with state: a draw is one step, and each side is fed its own outputs of the step before."""

import numpy as np

from suiterun.checks.feeds import Feeds, Step, sizes_in
from suiterun.errors import InputError
from suiterun.graph.decoders import CACHE_POSITIONS, MASK, PACKING_ATTENTION, POSITIONS, SCORES, TOKENS, USES_CACHE
from suiterun.graph.facts import axes_of
from suiterun.spec.inputs import Decoding, InputSpec
from suiterun.tensors.files import fits
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, cast_floats, describe


class SteppedFeeds:
    """A first step may be asked for at any time. Any other comes after `advance` has had the one before it."""

    def __init__(self, starts: Feeds, inputs: InputSpec) -> None:
        assert inputs.steps
        self._starts, self._inputs, self._steps = starts, inputs, inputs.steps
        self._axes = {name: axes_of(inputs.facts, name) for name in inputs.facts.inputs}
        self._last: tuple[Step, Values, Values] | None = None  # With the outputs of the target and the reference.
        self.tokens: list[Array] = []  # Those chosen since the last first step, one for each row.

    def step(self, draw: int) -> Step:
        start, index = divmod(draw, self._steps.count)
        if index:
            return self._sized(self._following(draw))
        self.tokens = []
        return self.begin(self._starts.step(start if self._inputs.samples else draw))

    def begin(self, prompt: Step) -> Step:
        decoding = self._steps.decoding
        return self._sized(prompt._replace(feeds=_with_positions(prompt.feeds, decoding)) if decoding else prompt)

    def advance(self, step: Step, outputs: Values, expected: Values | None, tokens: Array | None = None) -> None:
        """Takes in a step's outputs. Unless the next `tokens` are given, the reference or else the target chooses."""
        self._last = step, outputs, outputs if expected is None else expected
        if self._steps.decoding:
            self.tokens.append(_best_tokens(self._last[2].get(SCORES), step.feeds) if tokens is None else tokens)

    def _following(self, draw: int) -> Step:
        assert self._last
        step, outputs, expected = self._last
        if decoding := self._steps.decoding:
            shared = self._for_next_token(step.feeds, decoding)
            if step.rows and step.rows.tokens is not None:
                tokens = _with_a_one(step.rows.tokens)
                if PACKING_ATTENTION in self._inputs.facts.operators:
                    tokens = np.sort(tokens, axis=1)[:, ::-1]
                step = step._replace(rows=step.rows._replace(tokens=tokens))
        else:
            shared = step.feeds if self._inputs.samples else self._starts.step(draw).feeds
        theirs = shared | self._state(expected, step.as_reference().feeds)
        if expected is outputs:
            return step._replace(feeds=theirs, for_reference=None)
        return step._replace(feeds=shared | self._state(outputs, step.feeds), for_reference=theirs)

    def _state(self, outputs: Values, earlier: Values) -> Values:
        state = {}
        for output, name in self._steps.carry.items():
            value, declared = outputs.get(output), self._inputs.facts.inputs[name]
            # After its first step, a merged decoder leaves the encoder's part of the cache empty.
            if self._steps.decoding and isinstance(value, np.ndarray) and not value.size:
                value = earlier[name]
            if not fits(cast_floats(value, declared.dtype), declared):
                raise InputError(f"carry: {output} came as {describe(value)}, but the input {name} is {declared}")
            state[name] = value
        return state

    def _for_next_token(self, feeds: Values, decoding: Decoding) -> Values:
        rules, last = self._inputs.rules, _last_real(feeds)[:, None]
        per_token = [
            name for name, rule in rules.items() if rule.shape == rules[TOKENS].shape and "encoder" not in name
        ]
        following = feeds | {
            name: np.take_along_axis(feeds[name], last, axis=1)
            for name in per_token
            if feeds[name].shape == feeds[TOKENS].shape
        }
        following[TOKENS] = self.tokens[-1][:, None].astype(feeds[TOKENS].dtype)
        for name in feeds.keys() & {POSITIONS, CACHE_POSITIONS}:
            following[name] = feeds[name].max(axis=-1, keepdims=True) + 1
        if decoding.mask_grows:
            following[MASK] = _with_a_one(feeds[MASK])
        if USES_CACHE in feeds:
            following[USES_CACHE] = np.ones_like(feeds[USES_CACHE])
        return following

    def _sized(self, step: Step) -> Step:
        """Adds a step's sizes. A name that an exporter gave to both the tokens' axis and the mask's is left out."""
        sizes, uneven = sizes_in(self._axes, step.feeds)
        return step._replace(dims={name: size for name, size in (step.dims | sizes).items() if name not in uneven})


def _real_tokens(feeds: Values) -> Array:
    mask, tokens = feeds.get(MASK), feeds[TOKENS]
    is_known = isinstance(mask, np.ndarray) and mask.shape == tokens.shape
    return np.asarray(mask != 0) if is_known else np.ones(tokens.shape, bool)


def _last_real(feeds: Values) -> Array:
    real = _real_tokens(feeds)
    places: Array = real.shape[1] - 1 - real[:, ::-1].argmax(axis=1)
    return places


def _with_positions(feeds: Values, decoding: Decoding) -> Values:
    if not feeds[TOKENS].size:
        raise InputError(f"{TOKENS} is empty, but decoding needs a prompt")
    real = _real_tokens(feeds)
    counts = {POSITIONS: np.maximum(real.cumsum(axis=1) - 1, 0), CACHE_POSITIONS: np.arange(real.shape[1])}
    return feeds | {
        name: np.broadcast_to(counts[name], feeds[name].shape).astype(feeds[name].dtype) for name in decoding.counted
    }


def _best_tokens(scores: object, feeds: Values) -> Array:
    rows, length = feeds[TOKENS].shape
    if not isinstance(scores, np.ndarray) or scores.ndim not in (2, 3) or len(scores) != rows or not scores.size:
        raise InputError(f"{SCORES} is {describe(scores)}, from which no next token can be chosen for {rows} rows")
    if scores.ndim == 3:
        scores = scores[np.arange(rows), _last_real(feeds) if scores.shape[1] == length else -1]
    best: Array = scores.argmax(axis=1)
    return best


def _with_a_one(mask: Array) -> Array:
    return np.concatenate([mask, np.ones((*mask.shape[:-1], 1), mask.dtype)], axis=-1)
