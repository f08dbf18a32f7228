"""suiterun deletes or replaces only what it wrote, and what has not changed since."""

import os
import random
import shutil

import pytest
from support import ALTERED, DENSE, ROOT, WHOLE_RUN_SEEDS, tensor_bytes, with_weights

pytestmark = pytest.mark.whole_run

RED = "models: {m: {path: altered.onnx, reference: {path: dense.onnx}}}"
RECORDED = "models: {m: {path: dense.onnx, data: golden, dims: {batch: %s}}}"


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


def test_eviction_leaves_the_users_files_in_a_cache_folder(project):
    project.suite("models: {m: {path: dense.onnx}}")
    names = ("runs/monday/notes.txt", "runs/tuesday/lease", "runs/plain.txt", "entries-1/mine", "entries-1/dir/a")
    mine = [project.write(f"work/{name}", "mine") for name in names]
    project.run("--cache-dir", "work", "--cache-size", "1B").green()
    project.run("--cache-dir", "work", "--cache-size", "1GiB").green()
    assert [file.read_text() for file in mine] == ["mine"] * len(names)


def test_record_adds_to_a_weights_folder_and_refuses_to_replace_a_file_in_it(project):
    model, weights = with_weights()
    project.model("source/m.onnx", model)
    project.write("source/weights/w.bin", weights)
    project.suite("models: {m: {path: source/m.onnx, data: golden}}")
    taken, beside = project.write("golden/weights/w.bin", "mine"), project.write("golden/weights/other.bin", "mine")
    refused = project.command("record", "suite.yaml", "--force")
    assert refused.status == 2 and str(taken) in refused.out and taken.read_text() == "mine"
    taken.unlink()
    project.command("record", "suite.yaml").green()
    assert (taken.read_bytes(), beside.read_text()) == (weights, "mine")


@pytest.mark.parametrize("name", ["recorded.json", "test_data_set_0/input_0.pb", "recording-in-progress"])
def test_record_names_a_file_of_the_users_that_is_in_its_way(project, name):
    project.suite(RECORDED % 1)
    mine = project.write(f"golden/{name}", '{"mine": true}')
    refused = project.command("record", "suite.yaml", "--force")
    assert refused.status == 2 and str(mine) in refused.out
    assert [file for file in (project.path / "golden").rglob("*") if file.is_file()] == [mine]


def test_force_replaces_only_the_earlier_recording(project):
    project.suite(RECORDED % [1, 2, 3])
    project.command("record", "suite.yaml").green()
    own_model = project.model("golden/model.onnx", ALTERED).read_bytes()
    own_set = project.write("golden/by-hand/input_0.pb", tensor_bytes([[1, 2, 3]]))
    project.suite(RECORDED % [1, 4])
    project.command("record", "suite.yaml", "--force").green()
    assert (project.path / "golden/model.onnx").read_bytes() == own_model and own_set.exists()
    assert [job["dims"]["batch"] for job in project.run().green().jobs.values()] == [1, 1, 4]
    edited = project.write("golden/test_data_set_1/output_0.pb", tensor_bytes([[0, 0]]))
    refused = project.command("record", "suite.yaml", "--force")
    assert refused.status == 2 and str(edited) in refused.out and edited.read_bytes() == tensor_bytes([[0, 0]])


def test_force_replaces_a_recording_of_format_1(project):
    shutil.copytree(ROOT / "tests/format-1/recorded", project.path / "golden", copy_function=shutil.copyfile)
    project.suite("models: {m: {path: altered.onnx, data: golden, dims: {batch: [5, 6]}}}")
    project.command("record", "suite.yaml", "--force").green()
    assert (project.path / "golden/model.onnx").read_bytes() == (project.path / "altered.onnx").read_bytes()
    assert len(project.run().green().jobs) == 2


def test_a_run_works_around_the_users_files_in_its_output_folder(project):
    project.suite(RED)
    names = ("journal.jsonl", "pages/report.css", "repro/m-cpu-mismatch/model.onnx", "profiles/m-cpu.json")
    mine = [project.write(f"site/{name}", "mine") for name in names]
    project.write("site/index.html", "my front page")
    for flags in ([], ["--resume"]):
        outcome = project.run("--out", "site", "--profile", *flags, triage=True, folder="site")
        assert [file.read_text() for file in mine] == ["mine"] * len(names)
        assert "journal.jsonl is not as suiterun wrote it" in outcome.out
    assert (
        "2 results kept" in outcome.out and (outcome.folder / outcome.only["triage"]["repro"] / "suite.yaml").exists()
    )
    assert 'href="pages-2/report.css"' in (outcome.folder / "index.html").read_text()
    assert (outcome.folder / "index.html.kept").read_text() == "my front page"


def test_a_reproducer_stays_while_it_is_replayed_or_once_it_is_edited(project):
    project.suite(RED)
    reproducer = project.path / "out" / project.run("--out", "out", triage=True, folder="out").only["triage"]["repro"]
    files = sorted(reproducer.rglob("*"))
    assert project.command(reproducer / "suite.yaml", "--out", "out", folder="out").only["cause"] == "mismatch"
    assert sorted(reproducer.rglob("*")) == files
    with open(reproducer / "suite.yaml", "a") as suite:
        suite.write("# my note\n")
    project.run("--out", "out", triage=True, folder="out")
    assert sorted(reproducer.rglob("*")) == files and "my note" in (reproducer / "suite.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("lst suite.yaml", "did you mean 'list'?"),
        ("--out reports/suite valdate suite.yaml", "did you mean 'validate'?"),
        ("reports suite.yaml", "did you mean 'report'?"),
        ("acept reports/suite/results.json --out reports/suite", "did you mean 'accept'?"),
    ],
)
def test_a_mistyped_command_touches_nothing(project, words, advice):
    project.suite("models: {m: {path: dense.onnx}}")
    folder = project.run().green().folder
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    outcome = project.command(*words.split())
    assert outcome.status == 2 and advice in outcome.out
    assert {file: file.read_bytes() for file in (project.path / "reports").rglob("*") if file.is_file()} == before


def test_a_test_folder_that_has_gone_is_no_mistyped_command(project):
    project.negation("nets")
    project.command("nets", "--target", "cpu", folder="reports/nets").green()
    shutil.rmtree(project.path / "nets")
    assert project.command("nets", "--target", "cpu", folder="reports/nets").junit.find(".//error") is not None


PLANTED = """
    out/journal.jsonl out/pages/report.css out/pages/report.js out/pages/details-1.html out/notes.txt out/repro
    out/repro/red-cpu-mismatch/suite.yaml out/repro/red-cpu-mismatch.zip out/profiles/red-cpu.json out/profiles
    out/junit.xml out/index.html out/results.json out/history.sqlite
    merged/pages/report.css merged/repro/red-cpu-mismatch/model.onnx merged/profiles/red-cpu.json merged/junit.xml
    golden/model.onnx golden/recorded.json golden/notes.txt golden/weights/w.bin golden/mine/input_0.pb
    golden/test_data_set_0/notes.txt golden/test_data_set_1/input_0.pb golden/test_data_set_0/output_0.pb
    work/runs/a/b.txt work/runs/c/lease work/entries-1/mine work/entries-1/d/content/e work/evict.lock
"""
COMMANDS = [
    "suite.yaml --out out --profile --cache-dir work --cache-size 1B",
    "suite.yaml --out out --resume --no-triage",
    "suite.yaml --out out --rerun-failed --no-triage --cache-dir work",
    "suite.yaml --out out --nonsense",
    "record suite.yaml --force --cache-dir work --cache-size 1B",
    "report out/results.json --out merged",
    "report out/results.json --out out",
    "report absent.json --out merged",
    "out/repro/red-cpu-mismatch/suite.yaml --out out --no-triage",
]


@pytest.mark.parametrize("seed", WHOLE_RUN_SEEDS)
def test_planted_files_outlast_any_commands(project, seed):
    """A file under one of the three names that Jenkins reads is renamed; every other stays where it is."""
    chance, planted = random.Random(seed), {}
    project.suite("""
        models:
          red: {path: altered.onnx, reference: {path: dense.onnx}}
          stored: {path: dense.onnx, data: golden, dims: {batch: [1, 2]}}
    """)
    for command in [COMMANDS[0], COMMANDS[4], *chance.sample(COMMANDS, 5)]:
        for name in chance.sample(PLANTED.split(), 3):
            file = project.path / name
            if file not in planted and not file.is_dir() and not any(above.is_file() for above in file.parents):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.unlink(missing_ok=True)
                planted[file] = f"planted {chance.random()}".encode()
                file.write_bytes(planted[file])
        project.command(*command.split())
        for file, content in planted.items():
            aside = file.name in ("junit.xml", "index.html", "results.json")
            places = [file, *(file.parent.glob(f"{file.name}.kept*") if aside else ())]
            assert content in [place.read_bytes() for place in places if os.path.isfile(place)], (command, file)
