"""The layout in which decoders are usually exported."""

import re

from suiterun.graph.facts import Facts

TOKENS, SCORES = "input_ids", "logits"
MASK, POSITIONS, CACHE_POSITIONS, USES_CACHE = "attention_mask", "position_ids", "cache_position", "use_cache_branch"
#: This operator takes the first `sum(mask)` positions for the tokens, and stores each new one right after them.
PACKING_ATTENTION = "GroupQueryAttention"
_FIXED_STATE = re.compile("conv|ssm|recurrent")  # That of a hybrid decoder, which keeps its size.
# The words that tell an input from the output that follows it.
_TENSE = re.compile(r"(?<![a-z])(past|present|prev|previous|last|old|next|new|updated|in|out|input|output)(?![a-z])")
_STATE = re.compile(r"(?<![a-z])(past|present|cached?|[hc]n?|(?<!hidden.)states?)(?![a-z])")


def takes_and_gives_tokens(facts: Facts) -> bool:
    return TOKENS in facts.required and len(facts.inputs[TOKENS].shape or ()) == 2 and SCORES in facts.outputs


def gives_one_token(facts: Facts) -> bool:
    """Whether a decoder declares scores for one token. It may then take only one, too."""
    return (facts.outputs[SCORES].shape or ())[1:-1] in ((1,), ("1",))


def predicts_next_token(facts: Facts) -> bool:
    """Whether the model is a decoder, and not a classifier, whose output has the same name."""
    return takes_and_gives_tokens(facts) and (len(facts.outputs[SCORES].shape or ()) > 2 or bool(usual_carry(facts)))


def usual_carry(facts: Facts) -> dict[str, str]:
    """Maps each output of a usual decoder to the input that it becomes. Any other model gets an empty mapping."""
    carry = {}
    for output in facts.outputs if takes_and_gives_tokens(facts) else ():
        names = re.sub(r"^present(_key_values)?\.", "past_key_values.", output), re.sub("^present", "past", output)
        if past := next((name for name in names if name != output and name in facts.required), None):
            carry[output] = past
    return carry


def look_like_one_state(output: str, name: str) -> bool:
    """Whether the names of an output and an input suggest that the one becomes the other in the next step."""
    output, name = (re.sub("(?<=[a-z])(?=[A-Z])", "_", own).lower() for own in (output, name))
    if ".encoder." in name:  # It is computed once, from the encoder's outputs.
        return False
    stems = [re.findall("[a-z0-9]+", _TENSE.sub("", own)) for own in (output, name)]
    tenses = {*_TENSE.findall(output), *_TENSE.findall(name)} - {"in", "out", "input", "output"}
    return bool((stems[0] == stems[1] and stems[0] and tenses) or (_STATE.search(output) and _STATE.search(name)))


def growing_axis(facts: Facts, past: str) -> int | None:
    """Returns the axis along which a cache gains an entry for each token. An encoder's states have none."""
    shape, batch = facts.inputs[past].shape or (), (facts.inputs[TOKENS].shape or ())[0]
    free = [axis for axis, size in enumerate(shape) if axis and not isinstance(size, int) and size != (batch or "")]
    named = [axis for axis in free if re.search("past|seq", str(shape[axis]), re.IGNORECASE)]
    if ".encoder." in past or not free or (_FIXED_STATE.search(past) and not named):
        return None
    return named[0] if named else len(shape) - 2 if len(shape) - 2 in free else free[-1]
