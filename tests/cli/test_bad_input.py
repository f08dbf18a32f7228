"""Bad input costs a message, not the run."""

import io
import os
import random
import sqlite3
import struct
import sys
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pytest
from support import ALTERED, DENSE, NEGATE, wait_for

from suiterun.errors import SuiteError


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


def with_field(archive, local_offset, value):
    """Sets a field of every member, in its own header and in the directory, where it stands two bytes later."""
    content = bytearray(archive)
    for signature, offset in ((b"PK\3\4", local_offset), (b"PK\1\2", local_offset + 2)):
        start = -1
        while (start := content.find(signature, start + 1)) >= 0:
            struct.pack_into("<H", content, start + offset, value)
    return bytes(content)


def damaged_zips(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    whole, start = stream.getvalue(), 30 + len(next(iter(members)))
    return {
        "corrupt": whole[:start] + b"\xff" * 8 + whole[start + 8 :],
        "encrypted": with_field(whole, 6, 1),
        "deflate64": with_field(whole, 8, 9),
        "cut": whole[: len(whole) // 2],
    }


@pytest.mark.whole_run
def test_a_damaged_archive_costs_its_own_jobs(project, server):
    model = (project.path / "dense.onnx").read_bytes()
    files = {f"{name}.zip": content for name, content in damaged_zips({"m.onnx": model}).items()}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name in ("a.onnx", "b.onnx"):
            tar.add(project.path / "dense.onnx", name)
    whole = stream.getvalue()
    files |= {
        "between.tar": whole[:1024],
        "header.tar": whole[:1100],
        "garbled.tar": whole[:1024] + b"x" + whole[1025:],
    }
    for name, content in (files | {"whole.tar": whole}).items():
        project.write(f"www/{name}", content)
    project.suite("models:\n" + "".join(f"  {name}: {server(name)}\n" for name in (*files, "whole.tar")))
    assert list(project.run().causes.values()) == ["input"] * len(files) + [None, None]


@pytest.mark.whole_run
def test_a_damaged_npz_costs_its_own_job(project):
    stream = io.BytesIO()
    np.save(stream, np.ones((1, 2), np.float32))
    archives = damaged_zips({"inputs.npy": stream.getvalue(), "outputs.npy": stream.getvalue()})
    project.negation("case")
    for name, content in archives.items():
        project.write(f"case/test_data_{name}.npz", content)
    project.suite("models: {m: {path: case}}")
    outcome = project.run()
    assert list(outcome.causes.values()) == ["input"] * len(archives) + [None]
    assert "password" in outcome.jobs["m::cpu::test_data_encrypted"]["message"]


def test_any_damage_to_an_npz_or_an_npy_is_planned_or_refused(project):
    project.model("case/model.onnx", NEGATE)
    np.savez_compressed(project.path / "case/test_data_0.npz", inputs=np.ones((1, 2), np.float32))
    np.save(project.path / "x.npy", np.ones(2, np.float32))
    project.suite("models: {a: {path: case}, b: {path: case/model.onnx, inputs: {x: {file: x.npy}}}}")
    chance, refused = random.Random(0), 0
    whole = {file: file.read_bytes() for file in (project.path / "case/test_data_0.npz", project.path / "x.npy")}
    for _ in range(200):
        for file, content in whole.items():
            at = chance.randrange(len(content))
            file.write_bytes(content[:at] + chance.randbytes(1) + content[at + 1 :])
        try:
            assert len(project.ids()) == 2
        except SuiteError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.whole_run
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE runs SET facts = '{torn'",
        "UPDATE runs SET facts = NULL, started = NULL",
        "DELETE FROM runs WHERE number = 1",
        "UPDATE results SET since = 'x', before = 1.5 WHERE status = 'failed'",
        "UPDATE results SET status = CAST(x'ff' AS TEXT)",
        "UPDATE latencies SET median_ms = iif(measured = (SELECT min(measured) FROM latencies), NULL, 'fast')",
    ],
)
def test_a_damaged_row_in_the_history_costs_a_warning(project, damage):
    project.suite("""
        models:
          red: {path: altered.onnx, reference: {path: dense.onnx}}
          timed: {path: dense.onnx, benchmark: {runs: 3, max_slowdown: 99}}
    """)
    for _ in range(2):
        project.run()
    with closing(sqlite3.connect(project.path / "reports/suite/history.sqlite")) as database, database:
        database.execute(damage)
    outcome = project.run()
    assert list(outcome.causes.values())[:2] == ["mismatch", None] and not outcome.results["errors"]
    assert "are damaged, and were passed over" in outcome.out


@pytest.mark.whole_run
def test_a_damaged_record_of_one_model_spares_the_others_of_its_night(project):
    entry = "{path: %s, reference: {path: dense.onnx}}"
    project.suite(f"models: {{torn: {entry % 'dense.onnx'}, whole: {entry % 'dense.onnx'}}}")
    project.run().green()
    with closing(sqlite3.connect(project.path / "reports/suite/history.sqlite")) as database, database:
        database.execute("UPDATE runs SET facts = json_set(facts, '$.models.torn.digest', 5)")
    project.suite(f"models: {{torn: {entry % 'altered.onnx'}, whole: {entry % 'altered.onnx'}}}")
    outcome = project.run()
    torn, whole = (job["since"]["differences"][0] for job in outcome.jobs.values())
    assert torn == "The record of the run before it is damaged" and whole.startswith("The model's hash went from")
    assert "are damaged, and were passed over" in outcome.out


@pytest.mark.whole_run
@pytest.mark.parametrize(
    "junk", [b"\xff\xfe\0junk\n", b"pages\n.\n../../suite.yaml\n" + b"x" * 9999, b'ab "\\u0000"\n']
)
def test_junk_in_the_output_folders_ledger(project, junk):
    project.suite("models: {m: {path: dense.onnx}}")
    with open(project.run().folder / ".suiterun-files", "ab") as ledger:
        ledger.write(junk)
    assert "as suiterun wrote it" not in project.run().green().out
    project.write("reports/suite/.suiterun-files", junk)
    assert project.run().green().jobs and (project.path / "suite.yaml").exists()


@pytest.mark.whole_run
@pytest.mark.parametrize("closed", [(1,), (0, 1, 2)])
def test_closed_streams(project, closed):
    project.suite("models: {m: {path: dense.onnx}}")
    process = project.start("suite.yaml", preexec_fn=lambda: [os.close(number) for number in closed])
    assert project.finish(process).green().only["status"] == "passed"


@pytest.mark.whole_run
def test_a_resumed_run_that_is_stopped_again_keeps_its_verdicts(project):
    project.write(
        "launcher", f'#!/bin/sh\ntest -e stall && touch stalled && sleep 99\nexec "{sys.executable}" "$@"\n'
    ).chmod(0o755)
    project.suite("""
        targets: {rig: {backend: rig, python: ./launcher, env: {PYTHONPATH: "${PYTHONPATH}"}, options: {sleep: 0.2}}}
        models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 9}}, sweep: {points: all}}}
    """)

    def stopped(condition, *flags):
        process = project.start("suite.yaml", *flags)
        wait_for(condition)
        process.terminate()
        return project.finish(process)

    first = stopped(lambda: project.journalled() >= 2)
    stall = project.write("stall", "")
    second = stopped((project.path / "stalled").exists, "--resume")
    assert second.status == 143 and second.causes == first.causes and None in first.causes.values()
    stall.unlink()
    assert f"{[*first.causes.values()].count(None)} results kept" in project.run("--resume").green().out


@pytest.mark.whole_run
@pytest.mark.parametrize("command", ["run", "init"])
def test_a_models_name_that_is_not_utf_8_is_refused(project, command):
    project.model(name := os.fsdecode(b"caf\xe9.onnx"), DENSE)
    outcome = project.command(command, name)
    assert outcome.status == 2 and "is not UTF-8" in outcome.out
