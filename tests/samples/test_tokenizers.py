"""Lines are cut and padded as the tokenizer's files say, within the lengths that the suite asks for."""

import json

import pytest
from release_models import WORDS, encoder, tokenizer, weighted

from suiterun.samples.batches import read_batches

LINES = "the cat sat on a mat\na dog\n"
LONG, SHORT = [2, 4, 6, 8, 3, 10], [3, 5]
END = WORDS.index("slowly")
CLASSIFIER = """g (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask) => (float[batch, 4] logits) {
    words = Gather (table, input_ids)
    logits = ReduceMax <axes = [1], keepdims = 0> (words)
}"""


@pytest.fixture(autouse=True)
def files(project):
    project.model("encoder.onnx", encoder())
    project.model("classifier.onnx", weighted(CLASSIFIER, table=(len(WORDS), 4)))
    project.write("lines.txt", LINES)


def write_tokenizer(project, beside=(), **own):
    """As in GPT-2's, the id 0 is a word like any other."""
    content = json.loads(tokenizer().replace("[PAD]", "!")) | own
    for name, keys in {"tokenizer.json": content, **dict(beside)}.items():
        project.write(f"tok/{name}", json.dumps(keys))


def suite(model="encoder", keys="", more="", location="tok"):
    return f"models: {{m: {{path: {model}.onnx, samples: {{text: lines.txt, tokenizer: '{location}', batch: 2, {keys}}}, {more}}}}}"


def ids(project, **keys):
    [batch] = project.plan(suite(**keys)).batches
    return next(read_batches(batch.spec.inputs.samples)).feeds["input_ids"].tolist()


def cutting(length, direction="Right"):
    return {"max_length": length, "direction": direction, "strategy": "LongestFirst", "stride": 0}


def test_dims_overrule_the_tokenizers_own_limit_which_otherwise_holds_with_a_warning(project):
    write_tokenizer(project, truncation=cutting(3))
    assert ids(project, more="dims: {tokens: {min: 1, max: 5}}")[0] == LONG[:5]
    assert ids(project, more="dims: {tokens: 8}")[0] == [*LONG, 0, 0]
    assert ids(project)[0] == LONG[:3]
    assert "the limit of 3 tokens is reached by 1 line" in project.plan().batches[0].spec.warnings[0].text


@pytest.mark.parametrize("location", ["tok", "tok/tokenizer.json"])
def test_the_directions_are_the_tokenizers_and_its_config_wins(project, location):
    own = {"truncation": cutting(9, "Left"), "padding": {"direction": "Left", "pad_id": END}}
    write_tokenizer(project, **own)
    keys = {"more": "dims: {tokens: {min: 1, max: 4}}", "location": location}
    assert ids(project, **keys) == [LONG[-4:], [END, END, *SHORT]]
    write_tokenizer(project, {"tokenizer_config.json": {"padding_side": "right", "truncation_side": "right"}}, **own)
    assert ids(project, **keys) == [LONG[:4], [*SHORT, END, END]]


@pytest.mark.parametrize(
    ("beside", "keys"),
    [
        ({"tokenizer_config.json": {"pad_token": "slowly"}}, ""),
        ({"tokenizer_config.json": {"pad_token": {"content": "slowly", "lstrip": False}}}, ""),
        ({"tokenizer_config.json": {"pad_token": None}, "special_tokens_map.json": {"pad_token": "slowly"}}, ""),
        ({"config.json": {"pad_token_id": END}}, ""),
        ({"tokenizer_config.json": {"pad_token": "the"}}, "pad_token: slowly"),
    ],
)
def test_the_padding_token_is_the_one_that_is_named(project, beside, keys):
    write_tokenizer(project, beside)
    assert ids(project, model="classifier", keys=keys) == [LONG, [*SHORT, END, END, END, END]]


def test_with_no_padding_token_only_a_model_that_cannot_see_the_padding_gets_any(project):
    write_tokenizer(project, {"config.json": {"pad_token_id": -1}})
    [(_, words)] = project.problems(suite("classifier"))
    assert "give `pad_token`, or leave out `batch`" in words
    assert project.ids(suite("classifier").replace("batch: 2", "batch: 1")) == project.ids(suite("encoder"))


@pytest.mark.whole_run
def test_a_tokenizers_folder_may_be_on_the_hub(project, own_hub):
    write_tokenizer(project, {"special_tokens_map.json": {"pad_token": "slowly"}})
    for file in (project.path / "tok").iterdir():
        own_hub.add(f"owner/repo/{file.name}", file, on_xet=False)
    project.suite(suite("classifier", location="hf://owner/repo"))
    assert f"[ 3  5 {END} {END} {END} {END}]" in project.run("--print").green().out
