"""Small models and files of the kinds that a release is gated on."""

import json

import numpy as np
import onnx
from support import parse

WORDS = [
    "[PAD]",
    "[UNK]",
    *["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "red", "old", "and", "slowly"],
]
RECURRENT = """recurrent (float[batch, 2] x, float[batch, 2] last_state) => (float[batch, 2] y, float[batch, 2] next_state)
    <float decay = {0.9}> {
    [fade] kept = Mul (last_state, decay)
    [gather] next_state = Add (kept, x)
    [squash] y = Tanh (next_state)
}"""


def weighted(graph, **shapes):
    """The graph, with seeded weights of these shapes."""
    model, random = parse(graph), np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name))
    return model


def vision(shape="batch, 3, 8, 8"):
    graph = f"""vision (float[{shape}] pixels) => (float[batch, 5] logits) {{
        features = Conv (pixels, kernel)
        pooled = GlobalMaxPool (features)
        logits = Flatten (pooled)
    }}"""
    return weighted(graph, kernel=(5, 3, 3, 3))


def encoder(batch="batch", padding=0):
    """`padding` is added to the output wherever the mask is 0."""
    graph = f"""encoder (int64[{batch}, tokens] input_ids, int64[{batch}, tokens] attention_mask) => (float[{batch}, tokens, 4] states)
        <int64[1] last = {{2}}, float one = {{1}}, float junk = {{{padding}}}> {{
        words = Gather (table, input_ids)
        kept = Cast <to = 1> (attention_mask)
        hidden = Sub (one, kept)
        column = Unsqueeze (hidden, last)
        added = Mul (column, junk)
        states = Add (words, added)
    }}"""
    return weighted(graph, table=(len(WORDS), 4))


def language(wrong_from=None, by=0.9, merged=False):
    """A decoder in the usual layout. Once its cache is `wrong_from` long, the values that it stores are scaled `by`."""

    def joined(part):
        concat = f'Concat <axis = 2> ("past_key_values.0.{part}", new_{part})'
        if not merged:
            return f"all_{part} = {concat}"
        return f"""all_{part} = If (use_cache_branch) <
            then_branch = cached () => (float[b, 1, t, 4] with_{part}) {{ with_{part} = {concat} }},
            else_branch = fresh () => (float[b, 1, t, 4] only_{part}) {{ only_{part} = Identity (new_{part}) }}>"""

    past, present = (f"float[batch_size, 1, {length}, 4]" for length in ("past_sequence_length", "total_length"))
    graph = f"""language (
        int64[batch_size, sequence_length] input_ids, int64[batch_size, total_length] attention_mask,
        int64[batch_size, sequence_length] position_ids, {"bool[1] use_cache_branch," * merged}
        {past} "past_key_values.0.key", {past} "past_key_values.0.value"
    ) => (float[batch_size, sequence_length, {len(WORDS)}] logits, {present} "present.0.key", {present} "present.0.value")
    <int64[1] heads = {{1}}, int64[2] middle = {{1, 2}}, int64[1] late = {{{wrong_from or 999}}}, float one = {{1}}, float by = {{{by}}}, float far = {{1e4}}> {{
        word = Gather (words, input_ids)
        place = Gather (places, position_ids)
        sum = Add (word, place)
        hidden = Unsqueeze (sum, heads)
        new_key = MatMul (hidden, to_key)
        new_value = MatMul (hidden, to_value)
        {joined("key")}
        {joined("value")}
        turned = Transpose <perm = [0, 1, 3, 2]> (all_key)
        scores = MatMul (hidden, turned)
        kept = Cast <to = 1> (attention_mask)
        shut = Sub (kept, one)
        low = Mul (shut, far)
        bias = Unsqueeze (low, middle)
        masked = Add (scores, bias)
        weights = Softmax (masked)
        mixed = MatMul (weights, all_value)
        both = Add (mixed, hidden)
        flat = Squeeze (both, heads)
        logits = MatMul (flat, to_words)
        length = Shape <start = 2, end = 3> (all_value)
        is_early = Less (length, late)
        factor = Where (is_early, one, by)
        "present.0.key" = Identity (all_key)
        [store] "present.0.value" = Mul (all_value, factor)
    }}"""
    return weighted(
        graph, words=(len(WORDS), 4), places=(64, 4), to_key=(4, 4), to_value=(4, 4), to_words=(4, len(WORDS))
    )


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    model = {
        "type": "WordPiece",
        "vocab": vocabulary,
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    unused = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    return json.dumps(
        {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}, "model": model, **unused}
    )
