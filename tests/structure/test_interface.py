"""What breaks a caller of the last release."""

import pytest

from suiterun.structure.checks import run_workerless

OLD = "g (float[n, 3] x, int64[2] k) => (float[n, 3] y, int64[2] z) { y = Neg (x)\n z = Neg (k) }"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"[n, 3]": "[rows, 3]"}, None),
        ({"int64[2] k": "int64[m] k"}, None),
        ({"float[n, 3] y": "float[5, 3] y"}, None),
        ({"int64[2] z)": "int64[2] z, int64[2] more)", "z = ": "more = Abs (k)\n z = "}, None),
        ({"k) =>": "k, float extra = {1}) =>"}, None),
        ({"k) =>": "k, bool extra) =>"}, "the input extra (bool[]) is now required"),
        (
            {", int64[2] k) => (float[n, 3] y, int64[2] z)": ") => (float[n, 3] y, int64[2] z) <int64[2] k = {1, 2}>"},
            "the input k (int64[2]) is gone",
        ),
        ({" x,": " pixels,", "(x)": "(pixels)"}, "the input x is gone, or was renamed to pixels"),
        ({", int64[2] z)": ")"}, "the output z (int64[2]) is gone"),
        ({"int64[2] k": "int32[2] k"}, "the input k went from int64[2] to int32[2]: it has another type"),
        ({"float[n, 3] y": "float16[n, 3] y"}, "it has another type"),
        ({"float[n, 3] x": "float[1, 3] x"}, "n was free, and is now fixed at 1"),
        ({"float[n, 3] y": "float[n, 4] y"}, "axis 1 has another size"),
        ({"float[n, 3] x": "float[n, 3, 1] x"}, "it has another rank"),
    ],
)
def test_the_interface_job_fails_only_where_a_caller_would_break(project, changes, words):
    new = OLD
    for old_text, new_text in changes.items():
        new = new.replace(old_text, new_text)
    assert new != OLD
    result = interface_of(project, new)
    assert (result.id, result.cause) == ("m::graph::interface", words and "structure")
    assert (words or "") in result.message and "\n" not in result.message


def interface_of(project, new):
    project.model("old.onnx", OLD)
    project.model("new.onnx", new)
    [job] = project.plan("models: {m: {path: new.onnx, previous: old.onnx, targets: []}}").units
    return run_workerless(job, None)


def test_another_order_of_outputs_is_a_failure(project):
    result = interface_of(project, OLD.replace("float[n, 3] y, int64[2] z", "int64[2] z, float[n, 3] y"))
    assert (
        result.cause == "structure"
        and "another order" in result.message
        and "(z, y) in place of (y, z)" in result.message
    )


def test_previous_is_the_references_file_and_the_baseline_on_the_same_target(project):
    project.model("old.onnx", OLD)
    project.model("new.onnx", OLD.replace("z) {", "z, float[n, 3] more) { more = Abs (x)\n"))
    spec = (
        project.plan("models: {m: {path: new.onnx, previous: old.onnx, benchmark: {max_slowdown: 1.1}}}")
        .batches[0]
        .spec
    )
    rival = spec.benchmark.against
    assert rival.model is spec.reference.model is not spec.load.model and rival.target is spec.load.target
    assert spec.tolerances["more"].mode == "ignore"
    [(_, words)] = project.problems("models: {m: {path: new.onnx, previous: old.onnx, reference: {path: old.onnx}}}")
    assert "give only one" in words
