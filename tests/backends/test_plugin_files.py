"""A backend in one file, with no packaging."""

import pytest
from support import DENSE

from suiterun.text import telling_line

PLUGIN = """
    import onnxruntime
    from suiterun.backends import Backend, CannotCarry, Runtime, Session, Signature

    class Plain(Backend, Session):
        def describe(self):
            return Runtime("plain", "1")

        def load(self, request):
            self.session = onnxruntime.InferenceSession(request.path)
            graph = self.session.get_modelmeta().graph_name
            if graph == "dense":
                assert request.input_signatures == {"x": Signature("float32", ["batch", 3])}
                assert request.output_signatures == {"y": Signature("float32", ["batch", 2])}
            if graph == "refused":
                raise RuntimeError("Error invoking the compiler\\nError code: 1\\nDiagnostics:\\nm.mlir:3:7: error: cannot legalize 'Tanh'\\n  at line 3")
            if graph == "uncarried":
                raise CannotCarry("this binding has no such type")
            return self

        def run(self, feeds):
            return {"y": self.session.run(None, feeds)[0]}
"""


@pytest.mark.whole_run
def test_it_is_found_beside_its_suite_and_gets_the_signatures(project):
    project.write("folder/onnxruntime.py", PLUGIN)  # Its name must not hide the runtime.
    for name in ("dense", "refused", "uncarried"):
        project.model(f"folder/{name}.onnx", DENSE.replace("dense", name))
    project.write("folder/suite.yaml", "targets: {t: {backend: 'onnxruntime.py:Plain'}}\nmodels: {m: {path: '*.onnx'}}")
    run = project.command("folder/suite.yaml", "--no-triage", folder="reports/suite")
    assert list(run.causes.values()) == [None, "load", "input"]
    assert "m/refused.onnx::t::batch=1 (load: m.mlir:3:7: error: cannot legalize 'Tanh')" in run.out


@pytest.mark.parametrize(
    ("backend", "words"), [("absent.py:Plain", "there is no file"), ("plugin.py", "name the class")]
)
def test_a_bad_name_is_a_mistake(project, backend, words):
    project.write("plugin.py", PLUGIN)
    project.model("m.onnx", DENSE)
    assert words in project.problems(f"targets: {{t: {{backend: '{backend}'}}}}\nmodels: {{m: {{path: m.onnx}}}}")[0][1]


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("y: 1 of 2 values differ\nsecond opinion: error: none", "y: 1 of 2 values differ"),
        ("Compilation failed\n\nthe stride of a pool must be 1", "the stride of a pool must be 1"),
        ("While importing the graph:\n  node 7\n  Resize has no mode cubic", "Resize has no mode cubic"),
        ("It died\nTraceback (most recent call last):\n  File x\nValueError: rank 6", "ValueError: rank 6"),
        ("Failed to load: the opset is 99\nmore", "Failed to load: the opset is 99"),
        ("failed", "failed"),
        ("", ""),
    ],
)
def test_the_line_that_says_something(message, line):
    assert telling_line(message) == line
