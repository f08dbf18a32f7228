import functools
import gc
import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from ordinary_user import hub_variables, make_permissions_hold

pytest.register_assert_rewrite("support")
from support import MINILM, PIPER, RIG, Project, need  # noqa: E402

from suiterun.errors import InputError  # noqa: E402
from suiterun.jobs.batch import BatchWork, run_batch  # noqa: E402
from suiterun.results.records import Result  # noqa: E402
from suiterun.sources.finding import exported_cases, fetch  # noqa: E402
from suiterun.storage.cache import Cache  # noqa: E402
from suiterun.workers.slot import WorkerSlot  # noqa: E402

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(RIG))
make_permissions_hold()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, and searching it for cycles slows every test.


def pytest_terminal_summary(terminalreporter):
    """Prints what the tests on hardware have shown, as rows for the table of targets."""
    shown = {}
    for report in [*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())]:
        if "target" in (facts := dict(report.user_properties)) and report.when == "call":
            words = facts["shown"] if report.passed else f"FAILED: {facts['shown']}"
            shown.setdefault((facts["target"], facts["setup"]), []).append(words)
    if shown:
        terminalreporter.section("For the last column of the table in docs/targets.md")
    for (target, setup), parts in shown.items():
        terminalreporter.line(f"`{target}`: With {setup}: {'; '.join(parts)}.")


@pytest.fixture
def project(tmp_path, request):
    made = Project(tmp_path, may_run=request.node.get_closest_marker("whole_run") is not None)
    yield made
    if not made.may_run:
        return
    for worker in (left := made.survivors()):
        worker.kill()
    assert not left, "a worker outlived its run"


@functools.cache
def target_states():
    listing = subprocess.run(
        [sys.executable, "-m", "suiterun", "targets", "--no-cache"], capture_output=True, text=True
    )
    return {line.split()[0]: line for line in listing.stdout.splitlines()}


@pytest.fixture
def needs_target():
    def check(name):
        need(target_states()[name].split()[1] == "ready", " ".join(target_states()[name].split()))

    return check


@pytest.fixture(scope="session")
def shared_cache(pytestconfig):
    """A cache that outlives the tests, since exporting ONNX's cases is slow."""
    return os.environ.get("SUITERUN_CACHE_DIR") or pytestconfig.cache.mkdir("suiterun")


@pytest.fixture(scope="session")
def onnx_cases(shared_cache):
    with Cache(Path(shared_cache)) as cache:
        yield exported_cases(cache)


@pytest.fixture
def hub(project, downloaded_models):
    """The real hub, as this machine reaches it."""
    project.env |= hub_variables()


@pytest.fixture(scope="session")
def downloaded_models():
    with Cache(None) as cache:
        try:
            for address in (MINILM, PIPER):
                fetch(address, None, cache)
        except InputError as error:
            need(False, str(error))


@pytest.fixture
def own_hub(project):
    """The project's commands reach it in place of the real hub, with the client's default settings."""
    from loopback_hub import LoopbackHub

    with LoopbackHub(project.home / "xet-store", project.env) as running:
        yield running


@pytest.fixture
def server(project):
    (project.path / "www").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()

        def entry(name):
            checksum = hashlib.sha256((project.path / "www" / name).read_bytes()).hexdigest()
            return f"{{path: 'http://127.0.0.1:{running.server_port}/{name}', sha256: {checksum}}}"

        yield entry
        running.shutdown()


@pytest.fixture(scope="session")
def nvidia_libraries(tmp_path_factory):
    """The stand-ins for NVIDIA's libraries, in a folder for each part of an installation."""
    import stand_ins

    need(shutil.which("gcc") and shutil.which("nm"), "the stand-ins need gcc and nm")
    need(any("cuda" in path.name for path in stand_ins.providers()), "this ONNX Runtime has no CUDA provider")
    if list(Path(find_spec("onnxruntime").origin).parent.parent.glob("nvidia/cu*")) or find_spec("tensorrt_libs"):
        pytest.skip("NVIDIA's own wheels are installed, and would be loaded before the stand-ins")
    stand_ins.build(folder := tmp_path_factory.mktemp("stand-ins"))
    return folder


@pytest.fixture(scope="session")
def slot():
    """One real worker for the tests that call suiterun's code directly, with the rig among its backends."""
    with pytest.MonkeyPatch.context() as patch, Cache(None) as cache, closing(WorkerSlot(cache)) as shared:
        patch.setenv("PYTHONPATH", str(RIG))
        yield shared


@pytest.fixture
def judged(project, slot):
    """Runs a suite's jobs with `samples` or `steps` in the shared worker's slot, and gives the results by model."""

    def run(text):
        events = []
        for batch in project.plan(text).batches:
            run_batch(BatchWork(batch), slot, events.append)
            if slot.current:
                slot.current.served.clear()  # Or each would start a new worker.
        return {event.model: event for event in events if isinstance(event, Result) and event.case != "invariants"}

    return run
