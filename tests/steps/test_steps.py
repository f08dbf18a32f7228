"""Models with state, over many steps."""

import numpy as np
import onnxruntime
import pytest
from release_models import RECURRENT, WORDS, language, tokenizer
from support import DENSE

PROMPT = [[2, 4, 6], [3, 5, 7]]


def plain_loop(model, prompt, steps):
    """For one row, with no padding."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ids, tokens, key = np.array([prompt]), [], np.zeros((1, 1, 0, 4), np.float32)
    value = key
    for _ in range(steps):
        seen, total = key.shape[2], key.shape[2] + ids.shape[1]
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((1, total), int),
            "position_ids": np.arange(seen, total)[None],
        }
        logits, key, value = session.run(None, feeds | {"past_key_values.0.key": key, "past_key_values.0.value": value})
        tokens.append(int(logits[0, -1].argmax()))
        ids = np.array([tokens[-1:]])
    return tuple(tokens)


@pytest.fixture(autouse=True)
def models(project):
    project.model("right.onnx", language())
    project.model("wrong.onnx", language(wrong_from=9))  # After the usual prompt of 4, that is step 6.
    project.model("recurrent.onnx", RECURRENT)


@pytest.mark.parametrize("merged", [False, True])
def test_a_usual_decoder_needs_only_the_count_and_gives_a_plain_loops_tokens(project, judged, merged):
    project.model("m.onnx", language(merged=merged))
    found = judged(
        f"defaults: {{path: m.onnx, steps: 16}}\nmodels: {{bare: {{}}, given: {{inputs: {{input_ids: {{value: {PROMPT}}}}}}}}}"
    )
    assert (found["bare"].id, found["bare"].cause, found["bare"].warnings, found["bare"].gaps) == (
        "bare::cpu::batch_size=2,sequence_length=4",
        None,
        (),
        (),
    )
    assert found["given"].steps.tokens == tuple(plain_loop(language(), row, 16) for row in PROMPT)
    assert len(set(found["given"].steps.tokens[0])) > 2


def test_prompts_of_other_lengths_are_padded_and_decode_as_they_do_alone(project, judged):
    lines = ["the cat sat on a mat", "a dog"]
    project.write("prompts.txt", "\n".join(lines))
    project.write("tokenizer.json", tokenizer())
    ids = [[WORDS.index(word) for word in line.split()] for line in lines]
    padded = np.array([ids[0], ids[1] + [0] * 4])
    np.savez(project.path / "right-padded.npz", input_ids=padded, attention_mask=padded != 0)
    found = judged("""
        defaults: {path: right.onnx, steps: 6}
        models:
          text: {samples: {text: prompts.txt, tokenizer: tokenizer.json, batch: 2, publish: true}}
          arrays: {samples: {file: right-padded.npz, batch: 2, publish: true}}
    """)
    for result in found.values():
        assert (result.cause, result.steps.tokens) == (None, tuple(plain_loop(language(), row, 6) for row in ids))


@pytest.mark.parametrize(
    ("tolerance", "step"),
    [
        ("{}", 6),
        ("measured", 6),
        ("{rtol: 1e-4}", 6),
        ("{outputs: {'present*': ignore}}", 7),
        ("{measured: 1, outputs: {'present*': ignore}}", 7),
    ],
)
def test_a_fault_in_the_cache_names_the_first_wrong_step(judged, tolerance, step):
    result = judged(
        f"models: {{m: {{path: wrong.onnx, previous: right.onnx, steps: 16, tolerance: {tolerance}, second_opinion: none}}}}"
    )["m"]
    assert (result.cause, result.steps.wrong) == ("mismatch", step) and result.message.startswith(f"step {step}: ")


@pytest.mark.whole_run
def test_an_error_that_builds_up_is_traced_to_its_node_and_has_a_reproducer(project):
    """No step is beyond the tolerance, given the reference's state."""
    project.model("leaky.onnx", language(wrong_from=7, by=0.9997))
    project.suite(
        "defaults: {previous: right.onnx, steps: 32, tolerance: {rtol: 1e-3}}\n"
        "models: {slow: {path: leaky.onnx}, sudden: {path: wrong.onnx}}"
    )
    outcome = project.run(triage=True)
    slow, sudden = (outcome.of(name)[-1] for name in ("slow", "sudden"))
    assert slow["steps"]["wrong"] > 6 and "builds up in the state: step 4 is the first" in slow["triage"]["summary"]
    assert sudden["triage"]["summary"].startswith("Step 6 fails on its own")
    for job in (slow, sudden):
        assert job["triage"]["op"] == "Less"  # Its constant is the first thing that differs.
        assert project.command(outcome.folder / job["triage"]["repro"] / "suite.yaml", "--no-triage").status == 1


def test_rounding_that_builds_up_is_excused_and_a_bias_of_the_same_size_is_not(project, judged):
    """The state is stretched and folded back at each step, so any error in it grows."""
    chaotic = "g (float[64] last) => (float[64] next) <float k = {2.9}> { [stretch] wide = %s\n next = Sin (wide) }"
    project.model("chaos.onnx", chaotic % "Mul (last, k)")
    project.model("reordered.onnx", (chaotic % "Div (last, k)").replace("2.9", repr(1 / 2.9)))
    project.model("biased.onnx", (chaotic % "Mul (last, k)").replace("2.9", "2.9002"))
    found = judged("""
        defaults: {reference: {path: chaos.onnx}, steps: {count: 200, carry: {next: last}}, second_opinion: none}
        models: {rounding: {path: reordered.onnx}, bias: {path: biased.onnx}, given: {path: reordered.onnx, tolerance: {atol: 1e-3}}}
    """)
    assert (found["rounding"].cause, found["rounding"].excused, found["bias"].cause) == (None, True, "mismatch")
    assert "proves nothing" in found["rounding"].warnings[0]
    assert (
        found["given"].cause == "mismatch"
        and "rounding that builds up over the steps explains it" in found["given"].message
    )


def test_a_state_that_decays_fails_though_each_step_is_within_rounding(project, judged):
    graph = """g (float16[64] last, float16[64] x) => (float16[64] next) {
        gain = Constant <value = float {%s}> () little = Constant <value = float {0.02}> ()
        g16 = Cast <to = 10> (gain) l16 = Cast <to = 10> (little) %s
    }"""
    usual = "kept = Mul (last, g16) new = Mul (x, l16) next = Add (kept, new)"
    halves = (
        "kept = Mul (last, g16) new = Mul (x, l16) more = Add (kept, x) back = Sub (new, x) next = Add (more, back)"
    )
    project.model("state.onnx", graph % (1, usual))
    project.model("reordered.onnx", graph % (1, halves))
    project.model("decaying.onnx", graph % (0.997, usual))
    found = judged("""
        defaults: {reference: {path: state.onnx}, steps: {count: 240, carry: {next: last}}, inputs: {last: {range: [1, 2]}}}
        models: {healthy: {path: reordered.onnx}, decaying: {path: decaying.onnx}}
    """)
    assert (found["healthy"].cause, found["healthy"].warnings) == (None, ())
    assert found["decaying"].cause == "mismatch" and found["decaying"].steps.wrong < 60


def test_each_side_carries_its_own_state(project, judged):
    """One step's error is 0.0004, which only its sum over the steps takes past the tolerance."""
    counter = "g (float[2] last) => (float[2] next) <float step = {%s}> { next = Add (last, step) }"
    project.model("one.onnx", counter % "1")
    project.model("more.onnx", counter % "1.0004")
    keys = "steps: {count: 9, carry: {'n*xt': last}}, inputs: {last: {fill: 0}}, tolerance: {rtol: 0, atol: 1e-3}"
    assert judged(f"models: {{m: {{path: more.onnx, previous: one.onnx, {keys}}}}}")["m"].steps.wrong == 3


def test_a_compiler_is_given_the_sizes_of_every_step(project):
    [batch] = project.plan("targets: {tensorrt: {shapes: dynamic}}\nmodels: {m: {path: right.onnx, steps: 16}}").batches
    ranges = {name: [(low, high) for low, high, _ in axes] for name, axes in batch.spec.load.ranges.items()}
    assert ranges["past_key_values.0.key"][2] == (0, 19) and ranges["attention_mask"] == [(2, 2), (1, 19)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("path: recurrent.onnx, steps: 3", "name its `carry`"),
        ("path: recurrent.onnx, steps: {count: 3, carry: {nxt_state: last_state}}", "did you mean 'next_state'"),
        ("path: recurrent.onnx, steps: {count: 3, carry: {'next_*': 'old_*'}}", "unknown input 'old_state'"),
        (
            "path: recurrent.onnx, steps: {count: 3, carry: {'*': last_state}}",
            "both y and next_state would become last_state",
        ),
        (
            "path: dense.onnx, steps: {count: 3, carry: {y: x}}",
            "y (float32[batch,2]) cannot become the input x (float32[batch,3])",
        ),
        ("path: grows.onnx, steps: {count: 3, carry: {y: x}}", "y (float32[4]) cannot become the input x (float32[2])"),
        ("path: right.onnx, steps: {count: 3, carry: {logits: input_ids}}", "the types differ"),
        ("path: right.onnx, steps: 3, data: recorded", "leave out `data`"),
    ],
)
def test_a_carry_that_cannot_work_is_a_mistake_in_the_suite(project, keys, words):
    project.model("dense.onnx", DENSE)
    project.model("grows.onnx", "g (float[2] x) => (float[n] y) { y = Concat <axis = 0> (x, x) }")
    [(_, found)] = project.problems(f"models: {{m: {{{keys}}}}}")
    assert words in found
