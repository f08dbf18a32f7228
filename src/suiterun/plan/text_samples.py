"""`samples: {text}`: finds the tokenizer's files, and the inputs of the model that take its results."""

import os
import re
from typing import NamedTuple

from suiterun.errors import InputError, some
from suiterun.models.facts import Facts
from suiterun.models.sources import hub
from suiterun.samples.tokenizer import FILE_NAME, Beside
from suiterun.storage.cache import Cache
from suiterun.tensors.dtypes import is_integer
from suiterun.values.inputs import InputRule

_MASK, _TYPES = "attention_mask|input_mask|mask", "token_type_ids|segment_ids"


class TextInputs(NamedTuple):
    """The model's inputs that take a tokenizer's results."""

    ids: str
    mask: str | None
    types: str | None


def text_inputs(facts: Facts, rules: dict[str, InputRule], unruled: list[str]) -> TextInputs:
    matrices = [name for name in facts.required if len(rules[name].shape) == 2]
    mask, types = (next((name for name in matrices if re.fullmatch(kind, name)), None) for kind in (_MASK, _TYPES))
    others = [name for name in matrices if name in unruled and name not in (mask, types)]
    whole = [name for name in others if is_integer(rules[name].type.dtype or "")]
    ids = "input_ids" if "input_ids" in matrices else whole[0] if len(whole) == 1 else None
    if ids is None:
        raise InputError(f"text needs input_ids, or one matrix of integers; the model has {some(facts.required)}")
    return TextInputs(ids, mask, types)


def find_tokenizer(location: str, cache: Cache) -> tuple[str, Beside]:
    """The path of the tokenizer's file. `location` is that file or its folder, here or on the hub."""
    on_hub = location.startswith("hf://")
    if (not location.endswith(".json")) if on_hub else os.path.isdir(location):
        location = f"{location.rstrip('/')}/{FILE_NAME}"
    folder, name = os.path.split(location)

    def beside(other: str) -> str | None:
        if name != FILE_NAME:  # Then the folder is not one tokenizer's own.
            return None
        if on_hub:
            return hub.if_present(f"{folder}/{other}", cache)
        return path if os.path.lexists(path := os.path.join(folder, other)) else None

    return hub.from_hub(location, cache) if on_hub else location, beside


def hides_padding(inputs: TextInputs, facts: Facts, decodes: bool) -> bool:
    """Whether any token will do as padding: a mask hides it, and each answer belongs to a real token.

    A classifier may instead look for its padding token, to find the last real one.
    """
    token_axis = (facts.inputs[inputs.ids].shape or (None, None))[1]
    is_per_token = isinstance(token_axis, str) and all(
        token_axis in (kind.shape or ()) for name, kind in facts.outputs.items() if not name.startswith("present")
    )
    return (decodes or is_per_token) and inputs.mask is not None
