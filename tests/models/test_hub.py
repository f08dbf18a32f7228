"""`hf://` addresses, through the hub's real client and a cache that the test fills."""

import pytest
from huggingface_hub import constants

from suiterun.errors import InputError
from suiterun.models.sources.hub import from_hub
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
