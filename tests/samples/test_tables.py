"""Samples as people have them: tables, names for labels, class folders and a preprocessor's settings."""

import csv
import io
import json

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from release_models import encoder, tokenizer, vision

from suiterun.samples.batches import read_batches
from suiterun.samples.tables import read_rows

ROWS = [["the cat, sat", "a dog", "good"], ['a "dog";\nsat', "the mat", "bad"], ["2020-01-01", "NA", "good"]]
NAMES = ["query", "passage", "label"]


def as_csv(rows, delimiter=",", ending="\n"):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


SAVED = {
    "clean.csv": as_csv([NAMES, *ROWS]),
    "tabs.tsv": as_csv([NAMES, *ROWS], "\t"),
    "spreadsheet.csv": "\ufeff"
    + as_csv(
        [["Our set", "", ""], [""] * 3, ["Query", " PASSAGE", "Label"], ROWS[0], [""] * 3, *ROWS[1:], []], ";", "\r\n"
    ),
    "bare-title [1].CSV": "Queries, and their label\n\n" + as_csv([NAMES, *ROWS]).rstrip(),
    "lines.jsonl": "\n\n".join(
        json.dumps({"id": [1, "b", None][at], **dict(zip(NAMES, row, strict=True))}) for at, row in enumerate(ROWS)
    ),
}


@pytest.fixture(autouse=True)
def files(project):
    project.model("m.onnx", encoder())
    project.write("tokenizer.json", tokenizer())


def suite(table, keys="text: [query, passage], label: label, classes: [bad, good]"):
    return f"models: {{m: {{path: m.onnx, samples: {{table: '{table}', tokenizer: tokenizer.json, {keys}}}}}}}"


def batches(project, text):
    return list(read_batches(project.plan(text).batches[0].spec.inputs.samples))


@pytest.mark.parametrize("name", [*SAVED, "columns.parquet"])
def test_every_way_to_save_a_table_gives_the_same_rows(project, name):
    if name in SAVED:
        project.write(name, SAVED[name].encode())
    else:
        pyarrow.parquet.write_table(
            pyarrow.table(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))), project.path / name
        )
    assert list(read_rows(str(project.path / name), NAMES)) == ROWS
    assert [batch.samples[0].label for batch in batches(project, suite(name))] == [1, 0, 1]


@given(
    st.lists(st.text("a ,;\t\"'é\n", min_size=1).filter(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_any_text_comes_back(tmp_path_factory, texts, delimiter, has_more):
    rows = [[text, *["1"] * (has_more or delimiter != ",")] for text in ["text", *texts]]
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(as_csv(rows, delimiter), newline="")
    assert [text for [text] in read_rows(str(path), ["text"])] == texts


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"Title\nquestion;passage;label\na;b;good", "has no column query; its columns are question, passage, label"),
        (b"query,passage,label\nsecret, cat,a,good", "Expected 3 columns, got 4; a cell that holds the delimiter"),
        ("query,passage,label\ncaf\xe9,a,good".encode("cp1252"), "not UTF-8"),
        ("query,passage,label\na,b,good".encode("utf-16"), "not UTF-8"),
        (b"query,passage,label\n,a,good", "has no text in the column query"),
        (b"query,passage,label\na,b,secret", "none of the classes: bad, good"),
        (b"query,passage,label\n", "holds no samples"),
        (b"", "is empty"),
    ],
)
def test_a_bad_table_names_its_cause_and_quotes_no_sample(project, content, words):
    project.write("t.csv", content)
    [(_, problem)] = project.problems(suite("t.csv"))
    assert words in problem and "secret" not in problem


def test_a_label_for_each_word_goes_to_its_first_token(project):
    project.write("config.json", json.dumps({"id2label": {"1": "B-PET", "0": "O"}}))
    rows = [{"words": ["the", "cat,", "sat"], "tags": ["O", "B-PET", "O"]}, {"words": "a dog", "tags": [-100, 1]}]
    project.write("t.jsonl", "\n".join(map(json.dumps, rows)))
    found = batches(project, suite("t.jsonl", "text: words, label: tags, classes: config.json"))
    assert [batch.samples[0].label.tolist() for batch in found] == [[0, 1, -1, 0], [-1, 1]]


def test_an_input_that_never_varies_is_a_warning(project):
    project.model(
        "m.onnx",
        "g (int64[n, t] input_ids, int64[n, t] token_type_ids) => (int64[n, t] y) { y = Add (input_ids, token_type_ids) }",
    )
    project.write("t.csv", SAVED["clean.csv"])
    single, pairs = (
        project.plan(suite("t.csv", f"text: {own}")).batches[0].spec.warnings for own in ("query", NAMES[:2])
    )
    assert [(kind, "token_type_ids never varies" in text) for kind, text in single] == [
        ("coverage", True)
    ] and not pairs


def test_class_folders_and_a_preprocessor(project):
    project.model("m.onnx", vision("batch, 3, height, width"))
    pixels = np.random.default_rng(0).integers(256, size=(2, 21, 30, 3), dtype=np.uint8)
    for name, own in zip(("dog/a.png", "cat/b.png"), pixels, strict=True):
        Image.fromarray(own).save(project.write(f"photos/{name}", ""))
    config = {
        "size": {"shortest_edge": 10},
        "do_center_crop": True,
        "crop_size": 7,
        "resample": 3,
        "image_mean": [0.5] * 3,
        "image_std": 0.25,
    }
    project.write("preprocessor_config.json", json.dumps(config))
    keys = "images: photos, labels: folders, preprocessor: preprocessor_config.json"
    cat, dog = batches(project, f"models: {{m: {{path: m.onnx, samples: {{{keys}}}}}}}")
    expected = np.asarray(Image.fromarray(pixels[0]).resize((14, 10), Image.Resampling.BICUBIC))[1:8, 3:10]
    assert (cat.samples[0].label, dog.samples[0].label) == (0, 1)
    np.testing.assert_allclose(dog.feeds["pixels"][0], (expected.transpose(2, 0, 1) / 255 - 0.5) / 0.25, atol=1e-6)
