"""The user's external weights never get a second name, since onnx would then refuse to load them."""

import numpy as np
import onnx
import pytest
from support import DENSE, model_text, parse, with_weights

from suiterun.graph.opening import open_model
from suiterun.graph.weight_copies import DerivedModels, loadable_path
from suiterun.storage.cache import Cache
from suiterun.storage.contents import FileChanged
from suiterun.triage import reproducer

BRANCHING = """g (float[batch, 3] x, bool c) => (float[batch, 2] y) <float[3, 2] w = {0.5, -1, 2, 0.25, -0.75, 1.5}> {
    [product] p = MatMul (x, w)
    y = If (c) <then_branch = a () => (float[batch, 2] t) { t = Tanh (p) }, else_branch = b () => (float[batch, 2] e) { e = Neg (p) }>
}"""


def never_linked(*files):
    """Making a link moves a file's ctime, also once the link is gone."""
    before = [file.stat().st_ctime_ns for file in files]
    return lambda: [(file.stat().st_ctime_ns, file.stat().st_nlink) for file in files] == [(own, 1) for own in before]


@pytest.mark.whole_run
def test_measuring_branches_triage_and_merging_leave_large_weights_alone(project):
    model, content = with_weights(BRANCHING)
    model.graph.initializer[0].external_data.add(key="length", value=str(len(content)))
    weights = project.write("weights/w.bin", content)
    with open(weights, "ab") as stream:
        stream.truncate(129 << 20)
    untouched = never_linked(project.model("m.onnx", model), weights)
    project.suite("""
        models:
          good: {path: m.onnx, targets: [cpu], tolerance: measured}
          bad: {path: m.onnx, targets: [cpu], reference: {path: other.onnx}}
    """)
    project.model("other.onnx", BRANCHING.replace("0.25", "0.3"))
    outcome = project.run(triage=True)
    assert outcome.causes == {"good::cpu::batch=1": None, "bad::cpu::batch=1": "mismatch"} and untouched()
    shards_file = outcome.folder / outcome.of("bad")[0]["triage"]["repro"] / "model.onnx"
    untouched = never_linked(shards_file)
    project.command("report", outcome.folder, "--out", "merged", folder="merged")
    assert untouched()


@pytest.mark.whole_run
@pytest.mark.parametrize("kind", ["text", "linked weights", "hub's cache"])
def test_weights_that_a_runtime_cannot_reach_are_copied(project, needs_target, kind):
    needs_target("openvino-cpu")
    model, content = with_weights()
    real = [project.model("store/m", model), project.write("store/w", content)]
    (project.path / "snapshot/weights").mkdir(parents=True)
    if kind == "text":
        graph = DENSE.replace("{0.5, -1, 2, 0.25, -0.75, 1.5}", '["location": "weights/w.bin"]')
        real = [
            project.write("snapshot/m.onnxtxt", model_text(graph)),
            project.write("snapshot/weights/w.bin", content),
        ]
    else:
        (project.path / "snapshot/weights/w.bin").symlink_to(real[1])
    if kind == "linked weights":
        project.model("snapshot/m.onnx", model)
    elif kind == "hub's cache":
        (project.path / "snapshot/m.onnx").symlink_to(real[0])
    untouched = never_linked(*real)
    project.suite("models: {m: {path: 'snapshot/m.onnx*', targets: [cpu, openvino-cpu]}}")
    assert len(project.run().green().jobs) == 2 and untouched()


def test_a_reproducer_too_large_for_one_file_gets_its_own_weights(project, monkeypatch):
    monkeypatch.setattr(reproducer, "_MOST_EMBEDDED", 0)
    model, content = with_weights()
    untouched = never_linked(project.write("weights/w.bin", content))
    (folder := project.path / "repro").mkdir()
    reproducer.save_model(model, str(project.path), folder)
    assert untouched() and onnx.load(folder / "model.onnx").graph.initializer[0].raw_data == content


def test_derived_models_share_one_copy_which_goes_with_them(project):
    model, content = with_weights()
    project.write("weights/w.bin", content)
    with Cache(None) as cache:
        derived = DerivedModels(open_model(str(project.model("m.onnx", model)), cache), cache)
        for spelling in ("weights/w.bin", "./weights/w.bin"):
            derived.copy_weights([spelling])
            assert onnx.load(derived.save(model.SerializeToString())).graph.initializer[0].raw_data == content
        folder = derived.folder
        assert len([file for file in folder.rglob("*") if file.is_file()]) == 3
        del derived
        assert not folder.exists()


def test_weights_that_change_before_they_are_copied_never_enter_the_cache(project):
    model, content = with_weights(location="w.bin")
    weights = project.write("store/w", content)
    path = str(project.model("model/m.onnx", model))
    (project.path / "model/w.bin").symlink_to(weights)
    with Cache(project.path / "cache") as cache:
        opened = open_model(path, cache)
        weights.write_bytes(np.zeros(6, np.float32).tobytes())
        with pytest.raises(FileChanged):
            loadable_path(opened, cache, follows_linked_model=True)
    weights.write_bytes(content)
    with Cache(project.path / "cache") as cache:
        copy = onnx.load(loadable_path(open_model(path, cache), cache, follows_linked_model=True))
    assert (
        onnx.numpy_helper.to_array(copy.graph.initializer[0]).tolist()
        == onnx.numpy_helper.to_array(parse(DENSE).graph.initializer[0]).tolist()
    )
