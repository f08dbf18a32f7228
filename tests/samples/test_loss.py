"""The measures of a loss, against SciPy and plain loops, and an `agree` that pooling does not fool."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from release_models import WORDS, language, tokenizer
from scipy import special, stats
from scipy.spatial import distance

from suiterun.samples import loss_measures

SAME = "g (float[batch, {0}] x, float[batch, {0}] noise) => (float[batch, {0}] logits) {{ logits = {1} }}"


@pytest.fixture
def on_arrays(project, judged):
    """The old file gives `want`, and the new one `got`."""

    def run(got, want, tolerance):
        axes = ", ".join(map(str, want.shape[1:]))
        project.model("old.onnx", SAME.format(axes, "Identity (x)"))
        project.model("new.onnx", SAME.format(axes, "Identity (noise)"))
        np.savez(project.path / "s.npz", x=want, noise=got)
        keys = f"samples: {{file: s.npz, batch: 7}}, tolerance: {tolerance}, invariants: false"
        return judged(f"models: {{m: {{path: new.onnx, reference: {{path: old.onnx}}, {keys}}}}}")["m"]

    return run


def noisy(shape, noise=0.5):
    want, error = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    return want + np.float32(noise) * error, want


def test_kl_and_mean_cosine_equal_scipys(on_arrays):
    got, want = noisy((30, 4, 9))
    result = on_arrays(got, want, "{kl: 0.5, mean_cosine: 0.95}")
    each = stats.entropy(*(special.softmax(side.astype(float), -1) for side in (want, got)), axis=-1).mean(axis=1)
    cosines = [1 - distance.cosine(*pair) for pair in zip(got.reshape(-1, 9), want.reshape(-1, 9), strict=True)]
    assert (result.samples.kl, result.samples.mean_cosine) == pytest.approx((each.mean(), np.mean(cosines)))
    interval = stats.t.interval(0.95, len(each) - 1, each.mean(), stats.sem(each))
    assert next((own.low, own.high) for own in result.loss if own.name == "kl") == pytest.approx(interval, rel=1e-3)
    assert result.cause == "mismatch" and "`mean_cosine` is" in result.message and "`kl`" not in result.message


def test_rank_correlation_equals_scipys_with_ties(on_arrays):
    got, want = (side.round(1) for side in noisy((50, 1)))
    result = on_arrays(got, want, "{rank_correlation: 0.5}")
    assert result.cause is None and result.samples.rank_correlation == pytest.approx(stats.spearmanr(got, want)[0])
    assert on_arrays(*noisy((9, 3)), "{rank_correlation: 0.5}").cause == "input"


@given(st.integers(1, 400), st.floats(0, 1), st.floats(0.01, 0.999))
def test_shares_equal_scipys(total, part, share):
    hits = round(total * part)
    interval = stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert loss_measures.share_of(hits, total)[1:] == pytest.approx(interval, abs=1e-6)
    expected = 1 if hits >= total * share else stats.binom.cdf(hits, total, share)
    assert loss_measures.chance_of_so_few(hits, total, share) == pytest.approx(expected, abs=1e-9)


def test_two_swapped_rare_classes_fail_though_the_pooled_share_passes(on_arrays):
    want = np.eye(4, dtype=np.float32)[[0] * 900 + [1] * 84 + [2] * 8 + [3] * 8].reshape(100, 10, 4)
    result = on_arrays(want[..., [0, 1, 3, 2]], want, "{agree: 0.98}")
    assert (
        result.samples.agree == 0.984 and "old.onnx picks the class 2, new.onnx agrees in only 0 of 8" in result.message
    )
    scattered = want.copy()
    scattered[::8, 0] = np.roll(scattered[::8, 0], 1, -1)
    assert on_arrays(scattered, want, "{agree: 0.98}").cause is None


@pytest.fixture
def decoding(project, judged):
    project.model("old.onnx", language())
    project.write("tokenizer.json", tokenizer())

    def run(new, lines, keys):
        project.model("new.onnx", new)
        project.write("lines.txt", "\n".join(lines))
        samples = "samples: {text: lines.txt, tokenizer: tokenizer.json, batch: 2, publish: true}"
        return judged(f"models: {{m: {{path: new.onnx, reference: {{path: old.onnx}}, {samples}, {keys}}}}}")["m"]

    return run


def with_other_head(factor):
    import onnx

    model = language()
    head = max(model.graph.initializer, key=lambda tensor: tensor.dims[-1:] == [len(WORDS)])
    head.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(head) * np.float32(factor), head.name))
    return model


def test_perplexity_equals_a_plain_loops(decoding):
    import onnxruntime

    def surprises(model, line):
        ids, empty = np.array([[WORDS.index(word) for word in line.split()]]), np.zeros((1, 1, 0, 4), np.float32)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        feeds |= dict.fromkeys(["past_key_values.0.key", "past_key_values.0.value"], empty)
        logits = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0][0]
        return [-special.log_softmax(logits[at].astype(float))[token] for at, token in enumerate(ids[0, 1:])]

    lines, models = ["the cat sat on a mat", "a dog", "the dog sat"], (with_other_head(1.3), language())
    new, old = (np.mean([own for line in lines for own in surprises(model, line)]) for model in models)
    result = decoding(models[0], lines, "steps: 3, tolerance: {perplexity: 1000}")
    assert result.cause is None and result.samples.perplexity == pytest.approx(math.exp(new - old), rel=1e-4)


def test_wrong_cached_steps_fail_though_the_prompts_outnumber_them_and_none_counts_after_the_end(project, decoding):
    lines, keys = [" ".join(["the cat sat on a mat"] * 9), " ".join(["a dog sat on the cat"] * 9)], "steps: 5"
    wrong = language(wrong_from=55, by=-30)
    result = decoding(wrong, lines, f"{keys}, tolerance: {{agree: 0.95}}")
    assert result.samples.agree >= 0.95 and "in the cached steps" in result.message
    project.write("config.json", json.dumps({"eos_token_id": [row[0] for row in result.steps.tokens]}))
    assert decoding(wrong, lines, f"{keys}, tolerance: {{agree: 0.95}}").samples.agree == 1
