"""What the user supplied is used, or remarked on."""

import hashlib
import json

import numpy as np
import pytest
from support import ALTERED, DENSE, LFS_POINTER, NEGATE, tensor_bytes, with_weights


@pytest.fixture(autouse=True)
def models(project):
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


def warnings(project, suite):
    plan = project.plan(suite)
    return "\n".join(
        own.text for own in (*plan.warnings, *(own for batch in plan.batches for own in batch.spec.warnings))
    )


def test_sha256_of_a_local_path(project):
    project.negation("case")
    right = hashlib.sha256((project.path / "dense.onnx").read_bytes()).hexdigest()
    assert not warnings(project, f"models: {{m: {{path: dense.onnx, dims: {{batch: 1}}, sha256: {right.upper()}}}}}")
    for keys in ("path: altered.onnx, sha256: %s", "path: dense.onnx, previous: {path: altered.onnx, sha256: %s}"):
        plan = project.plan(f"models: {{m: {{{keys % right}}}}}")
        assert not plan.batches and "altered.onnx is not the file that `sha256` names" in plan.unreadable[0].text
    assert "`sha256` is not checked" in warnings(project, f"models: {{m: {{path: case, sha256: {right}}}}}")


@pytest.mark.parametrize(
    ("keys", "name", "text"),
    [
        ("path: case/model.onnx, data: case", "data.json", '{"rtol": %s, "atol": %s}'),
        ("path: case", "data.json", '{"RTOL": %s, "ATOL": %s}'),
        ("path: case", "config.txt", "relative_per_sample_tolerance=%s\nper_sample_tolerance = %s"),
        ("path: case", "config.txt", "RELATIVE_PER_SAMPLE_TOLERANCE: %s\nPER_SAMPLE_TOLERANCE: %s"),
        ("path: case", "CONFIG.TXT", "relative_per_sample_tolerance: %s\nper_sample_tolerance: %s"),
    ],
)
def test_a_tolerance_file_holds_in_any_of_its_places_and_spellings(project, keys, name, text):
    project.negation("case")

    def plan_with(rtol, atol):
        project.write(f"case/{name}", text % (rtol, atol))
        return project.plan(f"models: {{m: {{{keys}}}}}")

    for given in ((1e-5, 1e-6), (0.5, 0.25)):
        [batch] = plan_with(*given).batches
        assert batch.spec.tolerances["y"].for_floats(["float32"], 1) == given
    assert f"cannot read the tolerances in {project.path}/case/{name}" in plan_with('"x"', 1).unreadable[0].text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("case/input_0.pb", "not read: "),
        ("case/TEST_DATA_1.NPZ", "not read: "),
        ("case/test_data_set_0/Output_1.pb", "is not read"),
        ("case/test_data_set_0/inner.onnx", "is not run"),
        ("case/OTHER.ONNX", "is left out"),
    ],
)
def test_files_that_look_like_tests_but_are_not_read(project, name, words):
    project.negation("case")
    project.write(name, tensor_bytes([1, 2]))
    found = warnings(project, "models: {m: {path: case}}")
    assert words in found and name in found and project.ids() == ["m::cpu::test_data_set_0"]


@pytest.mark.whole_run
def test_loose_tensors_beside_a_lone_model_unless_the_suite_uses_them(project):
    project.write("input_0.pb", tensor_bytes([[1, 2, 3]]))
    project.suite("models: {m: {path: dense.onnx}}")
    assert "input_0.pb; stored data belongs in a folder" in project.run().green().out
    assert not warnings(project, "models: {m: {path: dense.onnx, inputs: {x: {file: input_0.pb}}}}")


@pytest.mark.whole_run
def test_keys_that_the_recording_does_not_follow(project):
    suite = "models: {m: {path: dense.onnx, data: golden, dims: {batch: %s}, %s}}"
    project.suite(suite % ([1, 4], "inputs: {x: {range: [0, 1]}}"))
    project.command("record", "suite.yaml").green()
    assert not warnings(project, None)
    assert "ask for batch=64, which the stored data lacks" in warnings(project, suite % ([1, 4, 64], ""))
    assert "ask for batch=2, batch=3," in warnings(project, suite % ("{min: 1, max: 4}", "sweep: {points: all}"))
    changed = warnings(project, suite % ([1, 4], "seed: 1, repeats: 2, inputs: {x: {range: [0, 2]}}"))
    assert [line.split()[0] for line in changed.splitlines()] == ["`seed`", "`repeats`", "`inputs`"]


@pytest.mark.parametrize(
    ("suite", "words"),
    [
        ("models: {m: {path: case, seed: 1, inputs: {x: {fill: 1}}}}", "`seed` and `inputs` cannot take effect"),
        ("models: {m: {path: case, dims: {n: [2, 9]}}}", "ask for n=9"),
        ("models: {m: {path: case, dims: {n: [2, 9]}, targets: [migraphx-ref]}}", None),
        ("defaults: {seed: 1}\nmodels: {m: {path: case}}", None),
        ("models: {m: {path: case, retry_on: [mismatch]}}", "no effect without `retries`"),
        ("targets: {cpu: {jobs_per_device: 2}}\nmodels: {m: {path: case}}", "takes CPU slots"),
    ],
)
def test_keys_with_no_effect(project, suite, words):
    project.negation("case")
    assert words in warnings(project, suite) if words else not warnings(project, suite)


@pytest.mark.whole_run
def test_keys_that_a_plugin_never_reads(project):
    project.write("site/picky-1.dist-info/METADATA", "Name: picky\nVersion: 1")
    project.write("site/picky-1.dist-info/entry_points.txt", "[suiterun.backends]\npicky = picky:Picky")
    project.write(
        "site/picky.py",
        """
        from suiterun_rig import Rig, RigSession

        class Picky(Rig):
            def load(self, request):
                return RigSession({"sleep": self.target["options"].get("sleep")}, request)
    """,
    )
    project.env["PYTHONPATH"] += f":{project.path}/site"
    project.suite("""
        targets: {own: {backend: picky, precision: fp16, optimization: none, min_offload: 1, options: {sleep: 0, slep: 1}}}
        models: {m: {path: dense.onnx, dims: {batch: 2}}}
    """)
    named = [warning.split("`")[1] for warning in project.run().green().only["warnings"]]
    assert named == ["precision", "optimization", "options.slep", "min_offload"]
    assert "only the backend picky can check optimization" in project.command("validate", "suite.yaml").green().out


@pytest.mark.whole_run
def test_a_folder_and_an_archive_of_one_name_are_two_jobs(project):
    project.negation("case")
    np.savez(project.path / "case/test_data_set_0.npz", inputs=np.ones((1, 2), "f4"), outputs=np.ones((1, 2), "f4"))
    project.suite("models: {m: {path: case}}")
    assert project.run().causes == {"m::cpu::test_data_set_0": None, "m::cpu::test_data_set_0.npz": "mismatch"}


def test_any_other_repeated_id_is_refused(project):
    project.negation("case", data="structure")
    [(_, text)] = project.problems(
        "targets: {graph: {provider: cpu}}\nmodels: {m: {path: case, structure: {opset: 17}}}"
    )
    assert "two jobs have the id m::graph::structure" in text


@pytest.mark.whole_run
@pytest.mark.parametrize("match", ["*", "*::batch=1"])
def test_a_known_failure_with_both_kinds_of_cause_holds_for_each(project, match):
    project.suite(f"""
        defaults: {{reference: {{path: dense.onnx}}, benchmark: {{runs: 9, max_latency: 0.01us}}}}
        models: {{wrong: {{path: altered.onnx}}, slow: {{path: dense.onnx}}}}
        known_failures: [{{match: "{match}", cause: [mismatch, slow], reason: r}}]
    """)
    assert [job["status"] for job in project.run().green().jobs.values()] == ["xfailed", "skipped", "passed", "xfailed"]


@pytest.mark.whole_run
def test_a_name_in_the_model_does_not_make_an_error_unsupported(project):
    graph = "g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { [%s] y = Gather (t, i) }"
    project.model("zoo/a.onnx", graph % "unsupported_x")
    project.model("zoo/b.onnx", graph % '"not implemented"')
    project.model("zoo/c.onnx", "g (int64[1] i) => (int64[1] y) { [unsupported_x] y = Sigmoid (i) }")
    project.model("zoo/d.onnx", "g (int16[1] i) => (int16[1] y) { [unsupported_x] y = Relu (i) }")
    project.suite("models: {m: {path: zoo, reference: none, inputs: {i: {fill: 7}}}}")
    assert list(project.run().causes.values()) == ["run", "run", "load", "unsupported"]


@pytest.mark.whole_run
def test_a_git_lfs_pointer_is_named_wherever_it_stands(project):
    model, _ = with_weights()
    model.graph.initializer[0].external_data.add(key="length", value="24")
    project.model("zoo/weights/model.onnx", model)
    project.negation("zoo/tensor")
    project.model("zoo/archive/model.onnx", NEGATE)
    for name in ("weights/weights/w.bin", "tensor/test_data_set_0/output_0.pb", "archive/test_data_0.npz", "t.onnxtxt"):
        project.write(f"zoo/{name}", LFS_POINTER)
    project.suite("models: {m: {path: zoo}}")
    jobs = project.run().jobs.values()
    assert [(job["cause"], "Git LFS pointer" in job["message"]) for job in jobs] == [("input", True)] * 4
    project.write("x.npy", LFS_POINTER)
    assert "Git LFS pointer" in project.problems("models: {m: {path: dense.onnx, inputs: {x: {file: x.npy}}}}")[0][1]


EVENT = {"cat": "Node", "name": "a_kernel_time", "dur": 1500, "args": {"op_name": "Conv", "provider": "Rig"}}


@pytest.mark.whole_run
@pytest.mark.parametrize(
    ("trace", "costs"),
    [
        ({"traceEvents": [EVENT, {"ph": "M"}]}, [{"op": "Conv", "provider": "Rig", "calls": 1, "total_ms": 1.5}]),
        ([{"ph": "X", "name": "gemm", "dur": 20}], [{"op": "gemm", "provider": "", "calls": 1, "total_ms": 0.02}]),
        ({"events": 3}, None),
    ],
)
def test_both_forms_of_a_trace_are_read(project, trace, costs):
    targets = {"rig": {"backend": "rig", "options": {"trace": json.dumps(trace)}}}
    project.suite(json.dumps({"targets": targets, "models": {"m": {"path": "dense.onnx"}}}))
    outcome = project.run("--profile").green()
    assert [profile["operators"] for profile in outcome.results["profiles"]] == ([costs] if costs else [])
    assert ("cannot be read" in outcome.out) == (costs is None)


@pytest.mark.whole_run
@pytest.mark.parametrize("given", [None, "3"])
def test_workers_get_the_users_limit_on_blas_threads_and_not_ours(project, given):
    project.env.pop("OPENBLAS_NUM_THREADS", None)
    project.env |= {"OPENBLAS_NUM_THREADS": given} if given else {}
    project.suite("targets: {rig: {backend: rig, options: {diary: diary}}}\nmodels: {m: {path: dense.onnx}}")
    project.run().green()
    assert {entry["blas"] for entry in project.diary("load")} == {given}
