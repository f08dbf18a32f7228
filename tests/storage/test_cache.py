"""The cache that runs share."""

import os
import subprocess
import sys
import time

import pytest
from support import ALTERED, DENSE

from suiterun.references.store import ReferenceWriter
from suiterun.storage.cache import Cache


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


CACHED = """
    targets:
      judge: {backend: rig, options: {diary: diary%s}}
      other: {provider: cpu, optimization: basic}
    models: {m: {path: dense.onnx, targets: [cpu, other], reference: judge, dims: {batch: [1, 2]}%s}}
"""


@pytest.mark.whole_run
def test_the_reference_runs_once_and_again_only_when_something_changes(project):
    def reference_runs(*flags):
        (project.path / "diary").unlink(missing_ok=True)
        project.run(*flags).green()
        return len(project.diary("start"))

    project.suite(CACHED % ("", ""))
    assert [reference_runs(), reference_runs(), reference_runs("--no-cache")] == [2, 0, 2]
    for entry in (project.path / "cache/entries-1").iterdir():
        entry.write_bytes(entry.read_bytes()[:-60] + bytes([7] * 60))
    assert reference_runs() == 2
    project.model("dense.onnx", ALTERED)
    assert reference_runs() == 2
    project.suite(CACHED % ("", ", inputs: {x: {range: [0, 1]}}"))
    assert reference_runs() == 2
    project.suite(CACHED % (", sleep: 0", ""))
    assert reference_runs() == 2
    project.env["RIG_VERSION"] = "1.1"
    assert reference_runs() == 2


@pytest.mark.whole_run
def test_two_runs_share_a_cache_that_may_keep_nothing(project):
    project.suite("models: {m: {path: dense.onnx, dims: {batch: {min: 1, max: 300}}, sweep: {points: all}}}")
    started = {out: project.start("suite.yaml", "--cache-size", "1B", "--out", out) for out in "ab"}
    for out, process in started.items():
        assert len(project.finish(process, out).green().jobs) == 300


def test_the_next_night_finds_a_sweeps_references_whether_packed_or_not(tmp_path):
    def found(writer):
        return {key for key in ("key0", "key1", "key2", "key3") if writer.has(key)}

    with Cache(tmp_path) as cache:
        writer = ReferenceWriter(cache, "pack")
        assert found(writer) == set()
        for key, seconds in {"key1": 0, "key2": 1, "key3": 1}.items():
            writer.put(key, [b"outputs"], seconds)
        assert found(ReferenceWriter(cache, "another pack")) == {"key2", "key3"}
        writer.close({})
    (tmp_path / "entries-1/key3").write_bytes(b"damaged")
    with Cache(tmp_path) as cache:
        assert found(ReferenceWriter(cache, "pack")) == {"key1", "key2"}


def test_eviction_takes_the_oldest_and_spares_what_is_in_use(tmp_path):
    with Cache(tmp_path) as cache:
        for age, key in enumerate(["newer", "older", "claimed"], 1):
            cache.put(key, [bytes(1000)])
            os.utime(cache.path(key), (0, time.time() - 100 * age))
    with Cache(tmp_path) as live:
        assert live.claim("claimed")
        with Cache(tmp_path, size=2200):
            pass
        assert sorted(os.listdir(tmp_path / "entries-1")) == ["claimed", "newer"]
        with Cache(tmp_path, size=0):
            pass
        assert os.listdir(tmp_path / "entries-1") == ["claimed"]


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_files_facts_are_remembered_until_it_changes(tmp_path, monkeypatch, size):
    monkeypatch.setattr("suiterun.storage.contents._SETTLED_SECONDS", 0)
    file = tmp_path / "file"
    file.write_bytes(bytes(size))

    def remembered(answer):
        with Cache(tmp_path / "cache") as cache, cache.notebook("suite"):
            return cache.remember(str(file), "topic", lambda: answer)

    assert [remembered(b"first"), remembered(b"second")] == [b"first", b"first"]
    before = file.stat()
    time.sleep(0.02)
    file.write_bytes(b"x" * size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert remembered(b"third") == b"third"


def test_a_damaged_folder_is_filled_again(tmp_path):
    with Cache(tmp_path) as cache:
        (cache.folder("key", lambda folder: (folder / "a").write_text("whole")) / "a").write_text("cut")
        assert (cache.folder("key", lambda folder: (folder / "a").write_text("again")) / "a").read_text() == "again"


ANOTHER_USER = 12345
NIGHT = """
import os, sys
from pathlib import Path
from suiterun.storage.cache import Cache

os.umask(0o077)
name, size = sys.argv[1], int(sys.argv[2])
with Cache(Path("cache"), size) as cache:
    print(cache.get("file of first") is not None)
    cache.put(f"file of {name}", [bytes(10_000)])
    cache.folder(f"folder of {name}", lambda folder: (folder / "inner").mkdir() or (folder / "inner/a").write_bytes(bytes(10_000)))
"""


def give(path, user):
    """Each folder is read while it is root's."""
    os.lchown(path, 0, 0)
    for inner in path.iterdir() if path.is_dir() else ():
        give(inner, user)
    os.lchown(path, user, user)


@pytest.fixture
def night(tmp_path):
    """Uses the cache in a process of its own, for which permissions hold."""
    if os.geteuid():
        pytest.skip("only root can make another user's files")

    def run(name, size=1 << 30):
        done = subprocess.run(
            [sys.executable, "-c", NIGHT, name, str(size)], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    (tmp_path / "cache").mkdir()
    yield run
    give(tmp_path / "cache", 0)


@pytest.mark.parametrize("mode", [0o777, 0o1777])
def test_two_users_use_and_evict_each_others_entries(tmp_path, night, mode):
    (tmp_path / "cache").chmod(mode)
    night("first")
    give(tmp_path / "cache", ANOTHER_USER)
    assert night("second").stdout == "True\n"
    assert night("third", size=25_000).stderr == ""
    assert sorted(os.listdir(tmp_path / "cache/entries-1")) == ["file of third", "folder of third"]


def test_eviction_goes_past_another_users_private_entries_and_names_them(tmp_path, night):
    night("first")
    night("second")
    for entry in (tmp_path / "cache/entries-1").glob("* of first"):
        give(entry, ANOTHER_USER)
    done = night("third", size=25_000)
    assert done.stdout == "False\n" and "may not read or remove file of first, folder of first" in done.stderr
    assert not list((tmp_path / "cache/entries-1").glob("* of second"))


def test_a_cache_that_only_its_owner_may_write_to_is_opened_to_nobody(tmp_path):
    tmp_path.chmod(0o755)
    with Cache(tmp_path) as cache:
        assert cache.folder("download", lambda folder: None).parent.stat().st_mode & 0o077 == 0
