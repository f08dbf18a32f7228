"""`hf://` addresses, through the hub's real client."""

import re
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download
from support import ALTERED, DENSE, MINILM, ROOT, with_weights

from suiterun.errors import InputError
from suiterun.sources.downloads import from_hub
from suiterun.storage.cache import Cache

REVISIONS = ["main", "refs/pr/12", "refs/convert/onnx", "release/1"]


@pytest.fixture
def fetched(project, monkeypatch):
    for number, revision in enumerate(REVISIONS):
        project.write(f"models--owner--repo/refs/{revision}", str(number) * 40)
        project.write(f"models--owner--repo/snapshots/{str(number) * 40}/text/words.txt", revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(project.path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def read(address):
        with Cache(None) as cache, open(from_hub(address, cache)) as file:
            return file.read()

    return read


@pytest.mark.parametrize("written", ["main", "refs/pr/12", "refs%2Fpr%2F12", "refs/convert/onnx", "release%2F1"])
def test_a_revision_may_hold_slashes(fetched, written):
    assert fetched(f"hf://owner/repo@{written}/text/words.txt") == written.replace("%2F", "/")


def test_a_pull_request_with_no_file_is_refused(fetched):
    with pytest.raises(InputError, match="is not of the form"):
        fetched("hf://owner/repo@refs/pr/12")


@pytest.mark.whole_run
@pytest.mark.parametrize("on_xet", [True, False])
def test_a_file_runs_until_it_is_altered_and_again_once_that_is_deleted(project, own_hub, on_xet):
    own_hub.add("owner/repo/m.onnx", project.model("m.onnx", DENSE), on_xet)
    project.suite("models: {m: {path: 'hf://owner/repo/m.onnx'}}")
    project.run().green()
    [stored] = [link.resolve() for link in project.home.rglob("snapshots/*/m.onnx")]
    assert (stored.name in own_hub.xet_hashes.values()) == on_xet
    stored.chmod(0o644)
    stored.write_bytes(project.model("other.onnx", ALTERED).read_bytes())
    assert f"changed since it was downloaded; delete {stored} " in project.run().only["message"]
    stored.unlink()
    project.run().green()


@pytest.mark.whole_run
def test_external_weights_on_xet_load_in_every_runtime(project, own_hub, needs_target):
    needs_target("openvino-cpu")
    model, weights = with_weights()
    own_hub.add("owner/repo/onnx/m.onnx", project.model("m.onnx", model))
    own_hub.add("owner/repo/onnx/weights/w.bin", project.write("w.bin", weights))
    project.suite("""
        models:
          m: {path: 'hf://owner/repo/onnx/m.onnx', targets: [cpu, openvino-cpu, onnx-reference], tolerance: measured}
    """)
    assert len(project.run().green().jobs) == 3


@pytest.mark.whole_run
def test_the_nightly_suites_model_runs_from_xet(project, own_hub, downloaded_models):
    owner, repo, name = re.fullmatch("hf://(.*?)/(.*?)/(.*)", MINILM).groups()
    own_hub.add(f"{owner}/{repo}/{name}", Path(hf_hub_download(f"{owner}/{repo}", name)))
    only = "minilm::cpu::batch_size=1,sequence_length=17"
    outcome = project.command(ROOT / "suites/nightly.yaml", "-k", only, folder="reports/nightly")
    assert outcome.green().causes == {only: None}
