"""The manual's suites run, and its links and lists are true."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import tutorial
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image
from release_models import RECURRENT, language, tokenizer, vision
from support import DENSE, ROOT

from suiterun.cli.commands import suiterun

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": text
    for page in PAGES
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL), 1)
}
MANUAL = "\n".join(page.read_text() for page in PAGES)


def decoder(layers=24):
    """Each layer attends over its past and the new tokens, under a mask of their total length."""
    names = [(layer, part) for layer in range(layers) for part in ("key", "value")]
    inputs = ", ".join(f'float[batch, past, 2] "past_key_values.{layer}.{part}"' for layer, part in names)
    outputs = ", ".join(f"float[batch, total, 2] {part}{layer}" for layer, part in names)
    body = "".join(
        f"""
        key{n} = Concat <axis = 1> ("past_key_values.{n}.key", h{n})
        value{n} = Concat <axis = 1> ("past_key_values.{n}.value", h{n})
        turned{n} = Transpose <perm = [0, 2, 1]> (key{n})
        scores{n} = MatMul (h{n}, turned{n})
        masked{n} = Mul (scores{n}, mask)
        weights{n} = Softmax (masked{n})
        mixed{n} = MatMul (weights{n}, value{n})
        h{n + 1} = Sub (h{n}, mixed{n})"""
        for n in range(layers)
    )
    return f"""decoder (int64[batch, seq] input_ids, int64[batch, seq] position_ids, int64[batch, total] attention_mask, {inputs})
        => (float[batch, seq, 2] h{layers}, {outputs})
        <float[3, 2] words = {{1, 0, 0.5, -1, -0.5, 1}}, float[16, 2] places = {{{", ".join(str(n / 32) for n in range(32))}}}, int64[1] one = {{1}}> {{
        word = Gather (words, input_ids)
        place = Gather (places, position_ids)
        h0 = Add (word, place)
        kept = Cast <to = 1> (attention_mask)
        mask = Unsqueeze (kept, one)
        {body}
    }}"""


def add_release_files(project):
    images = np.random.default_rng(0).normal(size=(400, 2, 1, 1)).astype(np.float32) * np.full((8, 8), 3, np.float32)
    [scores] = onnxruntime.InferenceSession(project.path / "classifier.onnx").run(None, {"image": images})
    has_no_tie = scores.std(axis=1) > 0.01
    np.savez(project.path / "validation.npz", image=images[has_no_tie])
    np.savetxt(project.path / "labels.txt", scores.argmax(axis=1)[has_no_tie])
    for name, model in {"vision": vision(), "language": language(), "recurrent": RECURRENT}.items():
        project.model(f"{name}.onnx", model)
    project.write("prompts.txt", "the cat sat\na dog\n")
    project.write("pairs.csv", "question,answer\nthe cat,sat\na dog,sat on a mat\n")
    project.write("tokenizer.json", tokenizer())
    shutil.copy(project.path / "language.onnx", project.path / "released")
    quantize_dynamic(
        project.path / "classifier.onnx", project.path / "classifier-int8.onnx", weight_type=QuantType.QUInt8
    )
    (project.path / "photos").mkdir()
    Image.radial_gradient("L").save(project.path / "photos/glow.png")


@pytest.mark.whole_run
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_suite_is_green(project, name, shared_cache):
    if "packages:" in EXAMPLES[name]:  # Other tests install the same releases.
        project.env["SUITERUN_CACHE_DIR"] = str(shared_cache)
    project.gpus(0)
    for file, source in {"classifier.onnx": "convolution", "encoder.onnx": "attention"}.items():
        project.model(file, (ROOT / f"suites/models/{source}.onnxtxt").read_text().partition("\n")[2])
    (project.path / "released").mkdir()
    shutil.copy(project.path / "classifier.onnx", project.path / "released")
    project.model("decoder.onnx", decoder())
    for member in ("vision/a", "text/b", "text/c-draft"):
        project.model(f"zoo/{member}/model.onnx", DENSE)
    if name.startswith(("release", "samples", "conversions")):
        add_release_files(project)
    project.suite(EXAMPLES[name])
    if "data:" in EXAMPLES[name]:
        project.command("record", "suite.yaml").green()
    assert project.run("--out", "out", folder="out").green().jobs


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


def test_every_command_flag_and_key_is_in_the_manual():
    definitions = json.loads((ROOT / "schemas/suite.schema.json").read_bytes())["$defs"]
    keys = [
        f"`{key}"
        for kind in ("model", "target", "tolerance", "known_failure")
        for key in definitions[kind]["properties"]
    ]
    flags = [
        flag
        for command in suiterun.commands.values()
        for option in command.params
        for flag in option.opts
        if flag[0] == "-"
    ]
    assert [
        word for word in (*keys, *flags, *(f"suiterun {name}" for name in suiterun.commands)) if word not in MANUAL
    ] == []


@pytest.mark.whole_run
def test_the_tutorial_shows_real_output(project):
    """To bring it up to date, run tests/docs/tutorial.py."""

    def steady(page):
        """Without times, versions and last digits, which differ between machines."""
        return re.sub(
            r"in \d+\.\d s|ONNX Runtime [\d.]+|on the CPU, .*|\d{4}-\d\d-\d\d \d\d:\d\d|(?<=\d\.\d{3})\d+.*", "", page
        ).splitlines()

    page = tutorial.PAGE.read_text()
    assert steady(tutorial.with_real_output(page, project.path, project.env)) == steady(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_an_example_before_its_tables(page):
    assert "```" in page.read_text().partition("\n|")[0]


def test_the_files_that_the_guide_says_to_copy_exist():
    named = re.findall(r"`((?:[a-z_]+/)+[a-z_]*(?:\.py)?)`", (ROOT / "docs/development.md").read_text())
    assert (
        named
        and [name for name in named if not any((root / name).exists() for root in (ROOT, ROOT / "src/suiterun"))] == []
    )
