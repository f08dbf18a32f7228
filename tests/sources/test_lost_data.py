"""Stored answers that are lost, misnamed or out of reach must not leave a run green."""

import subprocess

import numpy as np
import pytest
from support import NEGATE, tensor_bytes


def problems(project, keys):
    """By job, what makes it an `input` error."""
    plan = project.plan(f"models: {{m: {{{keys}}}}}")
    found = {unit.id: unit.unreadable for unit in plan.units if hasattr(unit, "unreadable")}
    sets = {batch.job_id(case): case.data for batch in plan.batches for case in batch.cases}
    return found | {job: data.problem for job, data in sets.items() if data and data.problem}


@pytest.mark.parametrize("keys", ["path: zoo", "path: 'zoo/*'", "path: zoo/case/model.onnx, data: zoo/case"])
def test_a_link_to_nothing_in_place_of_a_data_set_or_a_folder(project, keys):
    project.negation("zoo/case")
    for link in ("zoo/case/test_data_set_1", "zoo/gone-1.5", "zoo/notes.md"):
        (project.path / link).symlink_to("nowhere")
    found = problems(project, keys)
    lost = (
        ["m::cpu::test_data_set_1"] if "data:" in keys else ["m/case::cpu::test_data_set_1", "m/gone-1.5::cpu::default"]
    )
    assert sorted(found) == lost and all("is a link to nothing" in words for words in found.values())


@pytest.mark.whole_run
def test_a_set_that_has_lost_its_outputs_is_red_unless_no_set_ever_had_any(project):
    first, second = (project.negation("case", data=f"test_data_set_{number}") for number in (0, 1))
    project.suite("models: {m: {path: case}}")
    second.unlink()
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, "input"] and "though test_data_set_0 has" in outcome.out
    first.unlink()
    assert [job["reference"] for job in project.run().green().jobs.values()] == ["cpu-unoptimized"] * 2


@pytest.mark.whole_run
def test_a_recording_that_has_lost_all_of_its_outputs(project):
    project.model("m.onnx", NEGATE)
    project.suite("models: {m: {path: m.onnx, data: golden}}")
    project.command("record", "suite.yaml").green()
    (project.path / "golden/test_data_set_0/output_0.pb").unlink()
    assert "has lost the outputs that were recorded" in project.run().only["message"]


@pytest.mark.parametrize(
    "name", ["test_data_set_0/Output_0.pb", "test_data_set_0/output_0.npy", "test_data_0.npz", "output_0.pb"]
)
def test_outputs_that_would_not_be_read(project, name):
    project.model("case/model.onnx", NEGATE)
    if name.endswith(".npz"):
        np.savez(project.path / "case" / name, inputs=np.ones((1, 2), "f4"), output=np.ones((1, 2), "f4"))
    else:
        project.write(f"case/{name}", tensor_bytes([7, 7])).with_name("input_0.pb").write_bytes(tensor_bytes([1, 2]))
    [words] = problems(project, "path: case").values()
    assert "read" in words and "output" in words.lower()


@pytest.mark.whole_run
def test_a_folder_that_may_not_be_read_is_never_passed_over(project):
    project.negation("zoo/open")
    project.negation("zoo/shut")
    project.suite("models: {tree: {path: zoo}, glob: {path: 'zoo/*/model.onnx'}, deep: {path: 'zoo/**/*.onnx'}}")
    (project.path / "zoo/shut").chmod(0)
    try:
        if not subprocess.run(["ls", project.path / "zoo/shut"], capture_output=True).returncode:
            pytest.skip("permissions do not hold for this user")
        outcome = project.run()
        project.suite("models: {m: {path: zoo/open/model.onnx, samples: {images: zoo}}}")
        assert "zoo/shut: Permission denied" in project.command("validate", "suite.yaml").out
    finally:
        (project.path / "zoo/shut").chmod(0o755)
    red = [job for job in outcome.jobs.values() if job["cause"] == "input" and "Permission denied" in job["message"]]
    assert {job["model"].partition("/")[0] for job in red} == {"tree", "glob", "deep"}
