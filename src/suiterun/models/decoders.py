"""The layout in which decoders are usually exported."""

import re

from suiterun.models.facts import Facts

TOKENS, SCORES = "input_ids", "logits"
MASK, POSITIONS, CACHE_POSITIONS, USES_CACHE = "attention_mask", "position_ids", "cache_position", "use_cache_branch"


def takes_and_gives_tokens(facts: Facts) -> bool:
    return TOKENS in facts.required and len(facts.inputs[TOKENS].shape or ()) == 2 and SCORES in facts.outputs


def usual_carry(facts: Facts) -> dict[str, str]:
    """Each output to the input that it becomes. Empty for any other model."""
    pairs = ((name, re.sub(r"^present(_key_values)?\.", "past_key_values.", name)) for name in facts.outputs)
    carry = {output: past for output, past in pairs if past != output and past in facts.required}
    return carry if takes_and_gives_tokens(facts) else {}


def growing_axis(facts: Facts, past: str) -> int | None:
    """The one along which a cache gains an entry for each token. That of an encoder's states does not."""
    shape, batch = facts.inputs[past].shape or (), (facts.inputs[TOKENS].shape or ())[0]
    free = [axis for axis, size in enumerate(shape) if axis and not isinstance(size, int) and size != (batch or "")]
    named = [axis for axis in free if re.search("past|seq", str(shape[axis]), re.IGNORECASE)]
    if ".encoder." in past or not free:
        return None
    return named[0] if named else len(shape) - 2 if len(shape) - 2 in free else free[-1]
