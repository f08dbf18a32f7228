"""What the parent knows of a runtime comes from its spec, and a plugin may bring one."""

import re

import pytest
from support import DENSE, ROOT

from suiterun.backends import registry

SOURCE = ROOT / "src/suiterun"
SPEC = """
    from suiterun.backends import Spec

    class TinySpec(Spec):
        targets = {"tiny-half": {"precision": "fp16", "options": {"diary": "diary"}}}
        keys = ()
        options = ("diary",)
        unsupported_words = ("out of data bounds",)

        def precisions(self, target):
            return "fp32", "fp16"

        def environment(self, target):
            return {"RIG_VERSION": f"9.{target.precision}"}

        def against_dynamic(self, target, workload):
            return "it is tiny" if "Tanh" in workload.operators else None
"""


@pytest.fixture
def tiny(project, monkeypatch):
    project.model("dense.onnx", DENSE)
    project.write("site/tiny_spec.py", SPEC)
    project.write("site/tiny-1.dist-info/METADATA", "Name: tiny\nVersion: 1")
    project.write(
        "site/tiny-1.dist-info/entry_points.txt",
        """
        [suiterun.backends]
        tiny = suiterun_rig:Rig
        torn = suiterun_rig:Rig
        [suiterun.specs]
        tiny = tiny_spec:TinySpec
        torn = no_such_module:Spec
    """,
    )
    monkeypatch.syspath_prepend(project.path / "site")
    project.env["PYTHONPATH"] += f":{project.path}/site"
    registry.all_specs.cache_clear()
    yield
    registry.all_specs.cache_clear()


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("{backend: tiny, precision: bf16}", "tiny offers fp32, fp16, not bf16"),
        ("{backend: tiny, options: {dairy: x}}", "did you mean 'diary'?"),
        ("{backend: tiny, optimization: none}", "is for the onnxruntime backend"),
        ("{backend: torn}", "the spec of the backend torn does not load"),
    ],
)
def test_a_plugins_spec_checks_its_keys(project, tiny, target, words):
    [(_, text)] = project.problems(f"targets: {{own: {target}}}\nmodels: {{m: {{path: dense.onnx}}}}")
    assert words in text


@pytest.mark.whole_run
def test_a_plugins_spec_gives_targets_variables_a_shape_policy_and_a_reading_of_errors(project, tiny):
    project.model("index.onnx", "g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { y = Gather (t, i) }")
    project.suite("""
        defaults: {targets: [tiny-half]}
        models:
          dense: {path: dense.onnx, dims: {batch: [1, 2]}}
          index: {path: index.onnx, inputs: {i: {fill: 7}}, reference: none}
    """)
    outcome = project.run()
    assert list(outcome.causes.values()) == [None, None, "unsupported"]
    assert outcome.of("dense")[0]["shapes_reason"] == "it is tiny"
    assert outcome.results["targets"]["tiny-half"]["version"] == "9.fp16"


def test_no_other_folder_names_a_runtime():
    allowed = re.compile(r"CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|MIGraphX's runner spells it|# cuda: \{optional")
    naming = [
        f"{file.name}: {line.strip()}"
        for file in SOURCE.rglob("*.py")
        if SOURCE / "backends" not in file.parents
        for line in file.read_text().splitlines()
        if re.search("tensorrt|migraphx|webgpu|cuda|onnxruntime", allowed.sub("", line), re.IGNORECASE)
    ]
    assert naming == []
