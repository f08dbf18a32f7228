"""Each kind of sample file, as planning takes or refuses it and as a job reads it."""

import base64
import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from release_models import encoder, tokenizer, vision
from support import DENSE, LFS_POINTER

from suiterun.feeds import feeds_of
from suiterun.storage.cache import Cache

X = np.arange(15, dtype=np.float64).reshape(5, 3)
LINES = ["the cat sat", "a dog", "the old dog ran under a red tree"]


def steps(project, model, keys):
    [batch] = project.plan(f"models: {{m: {{path: {model}, {keys}}}}}").batches
    with Cache(None) as cache:
        feeds = feeds_of(batch.spec.inputs, batch.cases[0], cache.contents)
        return [feeds.step(draw) for draw in range(batch.spec.inputs.draws)]


def as_polygraphy_saves(iterations):
    def entry(array):
        np.save(stream := io.BytesIO(), array)
        return {"array": base64.b64encode(stream.getvalue()).decode(), "polygraphy_class": "ndarray"}

    return json.dumps([{name: entry(array) for name, array in feeds.items()} for feeds in iterations])


@pytest.fixture(autouse=True)
def files(project):
    for name, model in {"dense": DENSE, "vision": vision(), "encoder": encoder()}.items():
        project.model(f"{name}.onnx", model)
    np.savez(project.path / "x.npz", x=X)
    project.write("lines.txt", "\n".join(LINES))
    project.write("tokenizer.json", tokenizer())
    (project.path / "photos/b").mkdir(parents=True)
    for number, name in enumerate(["b/0.png", "a.PNG", "c.bmp"]):
        Image.new("RGB", (20, 10), (number, 0, 255)).save(project.path / "photos" / name)


@pytest.mark.parametrize("name", ["x.npz", "packed.npz", "fortran.npz", "whole.npz", "x.npy", "saved.json"])
def test_arrays_come_in_order_and_in_the_models_type_however_they_were_saved(project, name):
    np.savez_compressed(project.path / "packed.npz", x=X.astype(">f4"))
    np.savez(project.path / "fortran.npz", x=np.asfortranarray(X))
    np.savez(project.path / "whole.npz", x=X[:, None])
    np.save(project.path / "x.npy", X)
    project.write("saved.json", as_polygraphy_saves({"x": row[None]} for row in X))
    found = steps(project, "dense.onnx", f"samples: {{file: {name}, batch: 2}}")
    assert [step.feeds["x"].tolist() for step in found] == [X[:2].tolist(), X[2:4].tolist(), X[4:].tolist()]
    assert (found[2].feeds["x"].dtype, found[2].dims, found[2].name) == (
        np.float32,
        {"batch": 1},
        f"sample 5 ({name}[4])",
    )


def test_a_fixed_batch_is_filled_with_the_last_sample_and_a_limit_holds(project):
    project.model("fixed.onnx", DENSE.replace("batch", "3"))
    last = steps(project, "fixed.onnx", "samples: {file: x.npz, limit: 4}")[-1]
    assert (last.feeds["x"].tolist(), last.rows.real) == ([X[3].tolist()] * 3, 1)


def test_inputs_supplies_what_the_samples_lack(project):
    project.model("two.onnx", "two (float[n, 3] x, float[n, k] z) => (float[n, t] y) { y = Concat <axis = 1> (x, z) }")
    [(_, words)] = project.problems("models: {m: {path: two.onnx, samples: x.npz}}")
    assert "they do not give z" in words
    found = steps(project, "two.onnx", "samples: {file: x.npz, batch: 4}, dims: {k: 2}, inputs: {z: {fill: n}}")
    assert [step.feeds["z"].tolist() for step in found] == [[[4, 4]] * 4, [[1, 1]]]


def test_images_come_in_name_order_scaled_and_cut_from_the_centre(project):
    project.write("photos/.DS_Store", "litter")
    [step] = steps(project, "vision.onnx", "samples: {images: photos, batch: 3, mean: [0, 0, 1], std: 0.5}")
    assert [tag.name for tag in step.rows.samples] == ["a.PNG", "b/0.png", "c.bmp"]
    np.testing.assert_allclose(step.feeds["pixels"][:, :, 0, 0], [[2 / 255, 0, 0], [0, 0, 0], [4 / 255, 0, 0]], 1e-6)
    ramp = np.broadcast_to(np.arange(24, dtype=np.uint8) * 10, (12, 24))
    Image.fromarray(ramp).save(project.path / "ramp.png")
    [step] = steps(project, "vision.onnx", "samples: {images: 'r*.png', resize: 12}")
    np.testing.assert_allclose(step.feeds["pixels"][0, 0] * 255, ramp[2:10, 8:16], 1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: "\n".join(lines) + "\n",
        lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n\r\n",
        lambda lines: "\r".join(lines) + "\r  ",
    ],
)
def test_text_and_labels_read_the_same_however_they_were_saved(project, saved):
    project.write("lines.txt", saved(LINES).encode())
    project.write("labels.txt", saved(["1", " 0 ", "3.000e+00"]).encode())
    keys = "samples: {text: lines.txt, tokenizer: tokenizer.json, labels: labels.txt, batch: 2}"
    first, second = steps(project, "encoder.onnx", keys)
    assert first.feeds["input_ids"].tolist() == [[2, 4, 6], [3, 5, 0]]
    assert first.feeds["attention_mask"].tolist() == [[1, 1, 1], [1, 1, 0]]
    assert [tuple(tag) for tag in (*first.rows.samples, *second.rows.samples)] == list(
        zip((1, 2, 3), ("lines.txt:1", "lines.txt:2", "lines.txt:3"), (1, 0, 3), strict=True)
    )


@pytest.mark.parametrize("name", ["deep.pgm", "deep.png", "deep.tiff"])
def test_an_image_of_16_bits_keeps_every_step(project, name):
    levels = np.arange(64, dtype=np.uint16).reshape(8, 8) ** 2 * 16
    Image.fromarray(levels).save(project.path / name)
    for keys in (f"samples: {name}", f"inputs: {{pixels: {{image: {name}}}}}"):
        [step] = steps(project, "vision.onnx", keys)
        np.testing.assert_allclose(step.feeds["pixels"][0], [levels / 65535] * 3, 1e-6)


def test_dims_that_the_samples_overrule_are_a_warning(project):
    [batch] = project.plan("models: {m: {path: dense.onnx, samples: x.npz, dims: {batch: 8}}}").batches
    assert batch.spec.warnings == (
        ("unused", "`dims` has no effect on batch, which the samples and their `batch` make 1"),
    )


def test_dims_cut_long_lines_with_a_warning(project):
    keys = "samples: {text: lines.txt, tokenizer: tokenizer.json}, dims: {tokens: 4}"
    assert [step.feeds["attention_mask"].tolist() for step in steps(project, "encoder.onnx", keys)] == [
        [[1, 1, 1, 0]],
        [[1, 1, 0, 0]],
        [[1, 1, 1, 1]],
    ]
    assert "the limit of 4 tokens is reached by 1 line" in project.plan().batches[0].spec.warnings[0].text


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("dense", "{file: x.npz, labels: four.txt}", "has 4 labels for 5 samples"),
        ("dense", "{file: x.npz, labels: header.txt}", "header.txt:1: expected one class number, from 0"),
        ("dense", "{file: x.npz, labels: high.txt}", "has the label 2, but y has the classes 0 to 1"),
        ("dense", "{file: x.npz, labels: wide.txt}", "wide.txt is not UTF-8 text"),
        ("dense", "stray.npz", "the array xx in"),
        ("dense", "narrow.npz", "gives x as float64[1,2], but that input is float32[batch,3]"),
        ("dense", "whole-numbers.npz", "gives x as int64[1,3]"),
        ("dense", "uneven.npz", "differ in their number of samples"),
        ("dense", "pickled.npz", "never loaded"),
        ("dense", "empty.npz", "holds no samples"),
        ("dense", "cut.npy", "cut short"),
        ("dense", "pointer.npz", "git lfs pull"),
        ("dense", "absent.npz", "No such file"),
        ("dense", "tokenizer.json", "holds no samples"),
        ("dense", "{file: rows.json, batch: 2}", "no batch of one"),
        ("dense", "{file: x.npz, images: photos}", "give one of file and images"),
        ("dense", "{file: x.npz, resize: 3}", "are for `images`"),
        ("dense", "x.npz, data: recorded", "leave out `data`"),
        ("dense", "x.npz, tolerance: {accuracy: 0.9}", "needs `samples` with `labels`"),
        ("vision", "broken", "cannot read the image"),
        ("vision", "{images: photos, resize: 4}", "is less than the 8 by 8"),
        ("vision", "nowhere", "there is no folder"),
        ("encoder", "{text: rows.csv, tokenizer: tokenizer.json}", "is a table"),
        ("encoder", "{text: rows.JSONL, tokenizer: tokenizer.json}", "is a table"),
        ("encoder", "rows.csv", "is a table"),
        ("encoder", "{text: same.txt, tokenizer: tokenizer.json}", "all 2 of them give the model the same input"),
        ("encoder", "{text: lines.txt, tokenizer: tokenizer.json, pad_token: '<none>'}", "<none> is not in"),
        ("encoder", "{text: lines.txt, tokenizer: photos}", "photos/tokenizer.json: No such file"),
        ("dense", "{file: same.npz, batch: 2}", "all 5 of them give the model the same input"),
        ("dense", "sounds", "only a.wav; save any other kind of sample as arrays"),
        ("vision", "glyphs", "all 2 of them give the model the same input"),
        ("vision", "whole.tiff", "signed or 32-bit integers, so no value is known to be white"),
        ("vision", "real.tiff", "holds floats"),
        ("encoder", "lines.txt", "needs its tokenizer"),
        ("encoder", "{text: lines.txt, tokenizer: lines.txt}", "is not a tokenizer.json"),
    ],
)
def test_bad_samples_are_a_mistake_in_the_suite(project, model, keys, words):
    texts = {"four": "0\n1\n0\n1\n", "header": "label\n0\n", "high": "0\n1\n2\n1\n0\n", "wide": "0\n".encode("utf-16")}
    for name, text in texts.items():
        project.write(f"{name}.txt", text)
    arrays = {
        "stray": {"xx": X},
        "narrow": {"x": X[:, :2]},
        "whole-numbers": {"x": X.astype(int)},
        "empty": {"x": X[:0]},
        "same": {"x": X * np.nan},
    }
    for name, content in (arrays | {"uneven": {"x": X, "z": X[1:]}, "pickled": {"x": X.astype(object)}}).items():
        np.savez(project.path / f"{name}.npz", **content)
    np.save(stream := io.BytesIO(), X)
    project.write("cut.npy", stream.getvalue()[:-8])
    project.write("pointer.npz", LFS_POINTER)
    project.write("rows.csv", "text,label\nthe cat,0\na dog,1\n")
    project.write("rows.JSONL", '{"text": "the cat"}\n{"text": "a dog"}\n')
    project.write("same.txt", "unknown words\nother strangers\n")
    project.write("sounds/a.wav", b"RIFF")
    for name, dtype in {"whole": np.int32, "real": np.float32}.items():
        Image.fromarray(X.astype(dtype)).save(project.path / f"{name}.tiff")
    for opacity in (10, 200):  # Black ink, which differs only in a channel that no model gets.
        Image.new("RGBA", (8, 8), (0, 0, 0, opacity)).save(project.write(f"glyphs/{opacity}.png", b""))
    project.write("rows.json", as_polygraphy_saves([{"x": X}, {"x": X}]))
    project.write("broken/last.png", (project.path / "photos/a.PNG").read_bytes()[:50])
    [(line, found)] = project.problems(f"models:\n  m: {{path: {model}.onnx, samples: {keys}}}")
    assert line == 2 and words in found and ("last.png" in found or keys != "broken")


def test_reading_holds_one_batch_at_a_time(project):
    project.model("wide.onnx", "wide (float[n, 4096] x) => (float[n, 4096] y) { y = Neg (x) }")
    np.savez(project.path / "wide.npz", x=np.eye(1000, 4096, dtype=np.float32))
    [batch] = project.plan("models: {m: {path: wide.onnx, samples: {file: wide.npz, batch: 4}}}").batches
    with Cache(None) as cache:
        feeds = feeds_of(batch.spec.inputs, batch.cases[0], cache.contents)
        tracemalloc.start()
        total = sum(feeds.step(draw).feeds["x"].nbytes for draw in range(batch.spec.inputs.draws))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 1000 * 4096 * 4 and peak < total / 20


def test_a_jobs_identity_follows_its_samples_and_not_their_folder(project):
    def identity(name):
        return project.plan(f"models: {{m: {{path: dense.onnx, samples: {name}}}}}").models["m"].identities["cpu"]

    project.write("elsewhere/x.npz", (project.path / "x.npz").read_bytes())
    first = identity("x.npz")
    assert identity("elsewhere/x.npz") == first
    np.savez(project.path / "x.npz", x=X + 1)
    assert identity("x.npz").data != first.data
