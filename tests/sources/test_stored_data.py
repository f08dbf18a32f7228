"""Test folders, trees, archives and `record`."""

import io
import json
import tarfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import ALTERED, DENSE

SUBTRACT = (
    "g (float[n] a, float[2] w = {9, 9}, float[n] b) => (float[n] y, float[2] z) { y = Sub (a, b)\n z = Neg (w) }"
)
A, B, Y, Z = (np.array(values, np.float32) for values in ([5, 7], [1, 2], [4, 5], [-9, -9]))
WHOLE = {"input_0": ("", A), "input_1": ("", B), "output_0": ("", Y), "output_1": ("", Z)}


def case(project, folder, files=WHOLE, data="test_data_set_0"):
    project.model(f"{folder}/net.onnx", SUBTRACT)
    (project.path / folder / data).mkdir()
    for name, (label, value) in files.items():
        (project.path / folder / data / f"{name}.pb").write_bytes(
            numpy_helper.from_array(value, label).SerializeToString()
        )


def without(*names):
    return {name: value for name, value in WHOLE.items() if name not in names}


@pytest.mark.whole_run
def test_pairing(project):
    expected = {
        "position": (WHOLE, None, ""),
        "names": ({"input_0": ("b", B), "input_1": ("a", A), "output_0": ("z", Z), "output_1": ("y", Y)}, None, ""),
        "foreign-names": (WHOLE | {"input_0": ("data_0", A), "input_1": ("data_1", B)}, None, ""),
        "initializer": (WHOLE | {"input_1": ("", -Z * 2), "input_2": ("", B), "output_1": ("", Z * 2)}, None, ""),
        "inputs-only": (without("output_0", "output_1"), None, ""),
        "wrong": (WHOLE | {"output_0": ("", A)}, "mismatch", "y: 2 of 2"),
        "gap": (without("input_1") | {"input_2": ("", B)}, "input", "input_1.pb is missing"),
        "no-output": (without("output_1"), "input", "output_1.pb is missing"),
        "extra": (WHOLE | {"output_2": ("", Z)}, "input", "output_2.pb pairs with nothing"),
        "ambiguous": (WHOLE | {"input_0": ("b", B)}, "input", "input_0.pb is ambiguous"),
        "type": (WHOLE | {"input_1": ("", B.astype(np.int64))}, "input", "input_1.pb holds int64[2]"),
        "empty": ({}, "input", "holds no input_N.pb"),
        "damaged": (WHOLE, "input", "output_0.pb does not hold"),
    }
    for name, (files, _, _) in expected.items():
        case(project, f"zoo/{name}", files)
    (project.path / "zoo/damaged/test_data_set_0/output_0.pb").write_bytes(b"\xff" * 9)
    project.suite("models: {zoo: {path: zoo}}")
    jobs = project.run().jobs
    for name, (_, cause, words) in expected.items():
        job = jobs[f"zoo/{name}::cpu::test_data_set_0"]
        assert job["cause"] == cause and words in job["message"], name
    assert jobs["zoo/inputs-only::cpu::test_data_set_0"]["reference"] == "cpu-unoptimized"


@pytest.mark.whole_run
def test_files_and_sets_sort_by_number(project):
    names = [f"x{index}" for index in range(12)]
    project.model(
        "c/m.onnx",
        f"g ({', '.join(f'int64[1] {name}' for name in names)}) => (int64[12] y) {{ y = Concat <axis = 0> ({', '.join(names)}) }}",
    )
    for data in ("test_data_set_10", "test_data_set_2"):
        (project.path / "c" / data).mkdir()
        for index in range(12):
            onnx.save_tensor(
                numpy_helper.from_array(np.array([index])), project.path / "c" / data / f"input_{index}.pb"
            )
        onnx.save_tensor(numpy_helper.from_array(np.arange(12)), project.path / "c" / data / "output_0.pb")
    outcome = project.command("c", "--target", "cpu", folder="reports/c").green()
    assert list(outcome.jobs) == ["c::cpu::test_data_set_2", "c::cpu::test_data_set_10"]


@pytest.mark.whole_run
def test_tolerance_files_and_npz(project):
    for name in ("plain", "json", "config", "bad"):
        case(project, f"zoo/{name}", WHOLE | {"output_0": ("", Y + np.float32(0.1))})
    (project.path / "zoo/json/data.json").write_text('{"atol": 0.2}', encoding="utf-8-sig")
    project.write("zoo/config/config.txt", "per_sample_tolerance: 0.2\r\npost_processing: false\r\n")
    project.write("zoo/bad/data.json", '{"atol": NaN}')
    for name, outputs in (("npz", [Y, Z]), ("pickled", np.array([Y, None], object))):
        project.model(f"zoo/{name}/m.onnx", SUBTRACT)
        np.savez(project.path / f"zoo/{name}/test_data_0.npz", inputs=[A, B], outputs=outputs)
    project.suite("models: {zoo: {path: zoo}, tight: {path: zoo/json, tolerance: {atol: 0}}}")
    causes = {job["model"].removeprefix("zoo/"): job["cause"] for job in project.run().jobs.values()}
    assert causes == {
        "bad": "input",
        "config": None,
        "json": None,
        "npz": None,
        "pickled": "input",
        "plain": "mismatch",
        "tight": "mismatch",
    }


def test_trees_and_globs(project):
    for name in ("a", "old/b", "old/c", "deep/er/d"):
        case(project, f"zoo/{name}")
    project.write("zoo/a/._net.onnx", "what macOS leaves beside a file")
    (project.path / "zoo/deep/loop").symlink_to(project.path / "zoo")

    def models(keys):
        return [name.partition("::")[0] for name in project.ids(f"models: {{z: {{{keys}}}}}")]

    assert models("path: zoo") == ["z/a", "z/deep/er/d", "z/old/b", "z/old/c"]
    assert models("path: zoo, exclude: [old, '*/d']") == ["z/a"]
    assert models("path: 'zoo/old/[b]*'") == ["z/b"]
    assert models("path: 'zoo/*/net.onnx'") == ["z/a/net.onnx"]
    assert [
        batch.spec.load.limits.timeout
        for batch in project.plan("models: {z: {path: zoo/old, each: {c: {timeout: 9}}}}").batches
    ] == [300, 9]
    assert (
        "holds 2 models, but needs 3" in project.plan("models: {z: {path: zoo/old, min_models: 3}}").unreadable[0].text
    )
    assert "no model matches" in project.plan("models: {z: {path: 'zoo/x*'}}").unreadable[0].text
    assert "unknown member 'olde'" in project.problems("models: {z: {path: zoo, exclude: [olde]}}")[0][1]


@pytest.mark.whole_run
def test_record_writes_what_onnx_loads_and_overwrites_only_when_told(project):
    from onnx.backend.test.loader import load_model_tests

    project.model("m.onnx", DENSE)
    project.suite("models: {m: {path: m.onnx, data: golden/node/test_m, dims: {batch: [1, 4]}}}")
    assert project.run().only["cause"] == "input"
    project.command("record", "suite.yaml").green()
    (project.path / "golden/node").rename(project.path / "golden/simple")
    [found] = load_model_tests(str(project.path / "golden"), "simple")
    session = onnxruntime.InferenceSession(f"{found.model_dir}/model.onnx", providers=["CPUExecutionProvider"])
    x, y = (
        numpy_helper.to_array(onnx.load_tensor(f"{found.model_dir}/test_data_set_1/{role}_0.pb"))
        for role in ("input", "output")
    )
    assert y.shape == (4, 2) and np.allclose(session.run(None, {"x": x})[0], y)
    (project.path / "golden/simple").rename(project.path / "golden/node")
    folder = project.path / "golden/node/test_m"
    assert json.loads((folder / "recorded.json").read_text())["versions"]["ONNX Runtime"] == onnxruntime.__version__

    assert {job["reference"] for job in project.run().green().jobs.values()} == {"stored data"}
    project.model("m.onnx", ALTERED)
    assert project.run().status == 1
    project.write("golden/node/test_m/notes.txt", "mine")
    project.suite("models: {m: {path: m.onnx, data: golden/node/test_m, dims: {batch: 3}}}")
    assert "--force" in project.command("record", "suite.yaml").out and project.run().status == 1
    project.command("record", "suite.yaml", "--force").green()
    assert project.run().green().only["dims"] == {"batch": 3} and (folder / "notes.txt").exists()
    (folder / "recording-in-progress").touch()
    assert "cut short" in project.run().only["message"]


@pytest.mark.whole_run
def test_downloads_are_checked_cached_and_unpacked_inside_their_folder(project, server):
    www = project.path / "www"
    project.model("www/m.onnx", DENSE)
    case(project, "bundle")
    with tarfile.open(www / "good.tar.gz", "w:gz") as tar:
        tar.add(project.path / "bundle", "bundle")
    with tarfile.open(www / "link.tar", "w") as tar:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(project.path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("out/escaped"), io.BytesIO())
    with zipfile.ZipFile(www / "climb.zip", "w") as archive:
        archive.writestr("../../../../../escaped", "")
    project.write("www/changed.onnx", "before")
    entries = {
        name.partition(".")[0]: server(name)
        for name in ("m.onnx", "good.tar.gz", "link.tar", "climb.zip", "changed.onnx")
    }
    project.write("www/changed.onnx", "after")
    project.suite("models:\n" + "".join(f"  {name}: {entry}\n" for name, entry in entries.items()))
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, None, "input", "input", "input"]
    assert "SHA256" in outcome.jobs["changed::cpu::default"]["message"] and not list(project.path.rglob("escaped"))
    (www / "m.onnx").unlink()
    project.run("-k", "m::*").green()
    assert "sha256" in project.problems("models: {m: {path: 'https://127.0.0.1/m.onnx'}}")[0][1]


@pytest.mark.whole_run
def test_a_mismatch_with_a_recording_names_another_cpu(project):
    project.model("m.onnx", DENSE)
    project.suite("models: {m: {path: m.onnx, data: recorded}}")
    project.command("record", "suite.yaml").green()
    note = json.loads((project.path / "recorded/recorded.json").read_bytes())
    other = {"model": "Chip 9", "instruction_sets": [*note["cpu"]["instruction_sets"], "avx999"]}
    project.write("recorded/recorded.json", json.dumps(note | {"cpu": other}))
    project.model("m.onnx", ALTERED)
    outcome = project.run()
    assert outcome.results["targets"]["cpu"]["cpus"] == [note["cpu"]]
    assert f"recorded on another CPU, Chip 9; this one, {note['cpu']['model']}, lacks avx999" in outcome.only["message"]
