"""Decoders that are not of the plainest kind: hybrid ones, and those with GroupQueryAttention."""

import numpy as np
import onnx
import pytest
from release_models import RECURRENT, WORDS, tokenizer, weighted

from suiterun.graph.decoders import look_like_one_state

CACHE = """float[batch, 1, past_length, 8] "past_key_values.0.key", float[batch, 1, past_length, 8] "past_key_values.0.value")
    => (float[batch, length, 16] logits, float[batch, 1, total, 8] "present.0.key", float[batch, 1, total, 8] "present.0.value\""""
PLAIN = """
    q = Unsqueeze (hidden, one)
    "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", q)
    "present.0.value" = Concat <axis = 2> ("past_key_values.0.value", q)
    turned = Transpose <perm = [0, 1, 3, 2]> ("present.0.key")
    scores = MatMul (q, turned)
    kept = Cast <to = 1> (attention_mask)
    wide = Unsqueeze (kept, middle)
    size = Shape (scores)
    square = Expand (wide, size)
    past = Shape <start = 2, end = 3> ("past_key_values.0.key")
    causal = Trilu <upper = 0> (square, past)
    is_seen = Cast <to = 9> (causal)
    masked = Where (is_seen, scores, low)
    weights = Softmax (masked)
    by_head = MatMul (weights, "present.0.value")
    mixed = Squeeze (by_head, one)"""
FUSED = """
    lengths = ReduceSum <keepdims = 0> (attention_mask, one)
    last = Sub (lengths, one)
    last32 = Cast <to = 6> (last)
    total = Shape <start = 1> (attention_mask)
    total32 = Cast <to = 6> (total)
    mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1, scale = 1.0> (
        hidden, hidden, hidden, "past_key_values.0.key", "past_key_values.0.value", last32, total32)"""
HYBRID = """g (int64[batch, length] input_ids, float[batch, 8, 1] "past_conv.0", {cache}, float[batch, 8, 1] "{state}")
    <int64[1] one = {{1}}, int64[1] two = {{2}}, float kept = {{{kept}}}> {{
    hidden = Gather (words, input_ids)
    q = Unsqueeze (hidden, one)
    "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", q)
    "present.0.value" = Concat <axis = 2> ("past_key_values.0.value", q)
    mean = ReduceMean <axes = [1]> (hidden)
    column = Transpose <perm = [0, 2, 1]> (mean)
    "{state}" = Identity (column)
    row = Transpose <perm = [0, 2, 1]> ("past_conv.0")
    recalled = Mul (row, kept)
    mixed = Add (hidden, recalled)
    logits = MatMul (mixed, to_words)
}}"""
PROMPTS = "samples: {text: prompts.txt, tokenizer: tokenizer.json, publish: true, batch: %d}"


def attending(attention):
    graph = f"""g (int64[batch, length] input_ids, int64[batch, total] attention_mask, {CACHE})
        <int64[1] one = {{1}}, int64[2] middle = {{1, 2}}, float low = {{-1e9}}> {{
        hidden = Gather (words, input_ids)
        {attention}
        logits = MatMul (mixed, to_words)
    }}"""
    model = weighted(graph, words=(len(WORDS), 8), to_words=(8, len(WORDS)))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def hybrid(kept=1.0, state="present_conv.0"):
    return weighted(HYBRID.format(cache=CACHE, kept=kept, state=state), words=(len(WORDS), 8), to_words=(8, len(WORDS)))


@pytest.fixture(autouse=True)
def files(project):
    project.model("plain.onnx", attending(PLAIN))
    project.model("fused.onnx", attending(FUSED))
    project.model("faulty.onnx", attending(FUSED.replace("scale = 1.0", "scale = 0.5")))
    project.write("prompts.txt", "a dog\nthe old cat sat on a mat\n")
    project.write("tokenizer.json", tokenizer())


def test_group_query_attention_answers_in_a_batch_as_it_does_alone_and_as_plain_attention_does(judged):
    found = judged(f"""
        defaults: {{path: fused.onnx, {PROMPTS % 2}}}
        models:
          alone: {{steps: 4, {PROMPTS % 1}}}
          together: {{steps: 4, tolerance: measured}}
          fused: {{steps: 4, reference: {{path: plain.onnx}}}}
          unfused: {{steps: 4, path: plain.onnx, reference: {{path: fused.onnx}}}}
          faulty: {{steps: 4, path: faulty.onnx, reference: {{path: plain.onnx}}}}
    """)
    assert [name for name, result in found.items() if result.cause] == ["faulty"]
    assert found["together"].steps.tokens[0] == found["alone"].steps.tokens[0]


def test_samples_that_are_padded_on_the_left_are_refused_for_it(project):
    ids = np.array([[0, 0, 3, 5], [2, 4, 6, 8]])
    np.savez(project.path / "left.npz", input_ids=ids, attention_mask=ids != 0)
    [(_, words)] = project.problems("models: {m: {path: fused.onnx, samples: left.npz, steps: 2}}")
    assert "padded on the left, which GroupQueryAttention does not support" in words


def test_wide_values_pad_it_on_the_right(project):
    from suiterun.inputs.feeds import draw_inputs

    def first_column(model):
        keys = "values: [wide], dims: {batch: 8, length: 9, total: 9, past_length: 0}"
        [batch] = project.plan(
            f"models: {{m: {{path: plain.onnx, reference: {{path: {model}}}, {keys}, targets: [cpu]}}}}"
        ).batches
        inputs, dims = batch.spec.inputs, batch.cases[0].dims
        return np.array([draw_inputs(inputs, dims, draw)["attention_mask"][:, 0] for draw in range(inputs.draws)])

    assert first_column("fused.onnx").all() and not first_column("plain.onnx").all()


def test_a_hybrid_decoders_other_state_is_carried_from_zeros(project, judged):
    project.model("right.onnx", hybrid())
    project.model("forgetful.onnx", hybrid(kept=0.5))
    found = judged("""
        defaults: {steps: 3, reference: {path: right.onnx}}
        models: {right: {path: right.onnx}, forgetful: {path: forgetful.onnx}}
    """)
    assert found["right"].cause is None and (found["forgetful"].cause, found["forgetful"].steps.wrong) == (
        "mismatch",
        2,
    )


def test_an_output_that_looks_like_state_must_be_carried_or_declined(project):
    project.model("odd.onnx", hybrid(state="conv_state.0"))
    suite = "models: {m: {path: odd.onnx, steps: {count: 2, carry: {'present.*': 'past_key_values.*', %s}}}}"
    for text in ("models: {m: {path: odd.onnx, steps: 2}}", suite % ""):
        [(_, words)] = project.problems(text)
        assert "the output conv_state.0 looks like the next past_conv.0, but is not carried" in words
    assert project.ids(suite % "conv_state.0: past_conv.0") and project.ids(suite % "conv_state.0: none")
    project.model("recurrent.onnx", RECURRENT)
    assert project.problems("models: {m: {path: recurrent.onnx, steps: {count: 2, carry: {next_state: none}}}}")


@pytest.mark.parametrize(
    ("output", "name", "is_state"),
    [
        ("present_ssm.3", "past_ssm.3", True),
        ("new_h", "h", True),
        ("c_out", "c_in", True),
        ("stateN", "state", True),
        ("cache_last_time_next", "cache_last_time", True),
        ("output", "input", False),
        ("audio_out", "audio_in", False),
        ("last_hidden_state", "encoder_hidden_states", False),
        ("present.0.encoder.key", "past_key_values.0.encoder.key", False),
        ("next_token_probs", "x", False),
    ],
)
def test_which_names_look_like_state(output, name, is_state):
    assert look_like_one_state(output, name) == is_state
