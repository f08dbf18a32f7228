"""Real releases of ONNX Runtime, which the tests install once into their shared cache."""

import http.server
import shutil
import sysconfig
import threading
import zipfile

import onnx
import pytest
from support import DENSE, need

from suiterun.suite.packages import is_pinned, with_release
from suiterun.workers.environments import index_from_pip

pytestmark = pytest.mark.xdist_group("packages")

# From 1.23.0 on, ONNX Runtime fuses these two wrongly in fp16. In fp32, earlier releases do so too.
TURNED = """turned (float16[4,2] x) => (float16[2] y) <float16[4] v = {15360, 16384, 16896, 17408}> {
    r = Relu (x)
    t = Transpose <perm = [1, 0]> (r)
    m = MatMul (t, v)
    y = Relu (m)
}"""


@pytest.fixture
def installing(project, shared_cache, pytestconfig):
    need(shutil.which("uv", path=sysconfig.get_path("scripts")), "uv is not installed")
    project.env |= {"SUITERUN_CACHE_DIR": str(shared_cache), "UV_CACHE_DIR": str(project.home.parent / "uv")}
    project.model("turned.onnx", TURNED)
    return project


def release(version, more=""):
    return f"{{provider: cpu, packages: [onnxruntime=={version}]{more}}}"


@pytest.mark.whole_run
def test_a_regression_is_traced_to_its_optimizer_and_stays_a_regression(installing):
    installing.suite(
        f"targets: {{old: {release('1.22.1')}, new: {release('1.23.1', ', against: old')}}}\nmodels: {{m: {{path: turned.onnx}}}}"
    )
    run = installing.run(triage=True)
    assert (run.status, run.results["comparison"]["regressed"]) == (1, ["m::new::default"])
    assert {name: own["version"] for name, own in run.results["targets"].items()}.items() >= {
        "old": "1.22.1",
        "new": "1.23.1",
    }.items()
    found = run.jobs["m::new::default"]["triage"]
    assert found["settings"]["optimizer"] == "MatmulTransposeFusion" and "passes on old" in found["summary"]
    repro = run.folder / found["repro"]
    assert (repro / "reproduce.py").exists()
    assert onnx.load(repro / "model.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    installing.write(
        "on-old.yaml",
        (repro / "suite.yaml").read_text().replace("1.23.1", "1.22.1").replace("path: .", f"path: {repro}"),
    )
    installing.command("on-old.yaml").green()


@pytest.mark.whole_run
def test_one_bug_on_several_versions_is_one_entry(installing):
    installing.suite(
        f"targets: {{a: {release('1.22.1')}, b: {release('1.23.0')}, c: {release('1.23.1')}}}\nmodels: {{m: {{path: turned.onnx}}}}"
    )
    run = installing.run(triage=True)
    assert [bug["jobs"] for bug in run.results["bugs"]] == [["m::b::default", "m::c::default"]]
    assert run.out.count("FAILED") == 1 and "It fails on b (1.23.0) and c (1.23.1). It passes on a (1.22.1)." in run.out
    entries = installing.command("accept", "--by-bug", run.folder).stdout.splitlines()
    assert ["*::b::*" in entries[0], '"1.23.0"' in entries[0], "*::c::*" in entries[1], '"1.23.1"' in entries[1]] == [
        True
    ] * 4


@pytest.mark.whole_run
def test_bisect_prints_the_first_bad_release_last(installing):
    installing.suite("models: {m: {path: turned.onnx}}")

    def bisect(good, bad):
        return installing.command(
            "bisect", "suite.yaml", "-k", "m::*", "--package", "onnxruntime", "--good", good, "--bad", bad
        )

    assert bisect("1.22.1", "1.23.1").green().stdout.splitlines()[-1] == "1.23.0"
    both_bad, absent, reversed_ends = bisect("1.23.0", "1.23.1"), bisect("1.22.7", "1.23.1"), bisect("1.23.1", "1.22.1")
    assert (both_bad.status, absent.status, reversed_ends.status) == (1, 1, 2)
    assert "no job is worse" in both_bad.out and "no version of onnxruntime==1.22.7" in absent.out


def add_wheel(folder, version, code):
    """A release of a package `mine`. It brings a NumPy of no content, so that no index is needed."""
    folder.mkdir(exist_ok=True)
    for name, own, text in (("mine", version, code), ("numpy", "1.0", "")):
        with zipfile.ZipFile(folder / f"{name}-{own}-py3-none-any.whl", "w") as wheel:
            about = f"{name}-{own}.dist-info"
            # A .pth file lends it the real packages of the tests' own environment.
            wheel.writestr(*(("mine.py", text) if name == "mine" else ("lent.pth", sysconfig.get_path("purelib"))))
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {own}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")


@pytest.fixture
def own_index(installing):
    installing.env |= {
        "SUITERUN_CACHE_DIR": str(installing.path / "cache"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(installing.path / "wheels"),
    }
    installing.model("negate.onnx", "negate (float[3] x) => (float[3] y) { y = Neg (x) }")
    installing.write(
        "plugin.py",
        """
        import mine
        from suiterun.backends import Backend, Runtime, Session

        class Mine(Backend, Session):
            def describe(self):
                return Runtime("mine", str(mine.SIGN))

            def load(self, request):
                self.is_probe = request.input_signatures["x"].shape == [2, 2]
                return self

            def run(self, feeds):
                x = feeds["x"]
                return {"y": (x @ [[1, 2], [3, -4]]).clip(0) if self.is_probe else x * mine.SIGN}
        """,
    )
    installing.suite("targets: {t: {backend: 'plugin.py:Mine', packages: [mine]}}\nmodels: {m: {path: negate.onnx}}")
    return installing.path / "wheels"


@pytest.mark.whole_run
def test_a_requirement_with_no_version_follows_the_users_index(installing, own_index):
    add_wheel(own_index, "1.0", "SIGN = -1")
    for command in ("list", "validate"):
        installing.command(command, "suite.yaml").green()
    assert not list(installing.path.glob("cache/**/pyvenv.cfg"))
    for run in [installing.start("suite.yaml", "--out", name) for name in ("one", "two")]:
        installing.finish(run, None).green()
    assert len(list(installing.path.glob("cache/**/pyvenv.cfg"))) == 1
    add_wheel(own_index, "1.1", "SIGN = 1")
    assert installing.run().only["cause"] == "mismatch"


@pytest.mark.whole_run
def test_bisect_passes_over_a_release_that_does_not_start(installing, own_index):
    for version, code in {
        "1": "SIGN = -1",
        "2": "SIGN = -1",
        "3": "import absent",
        "4": "SIGN = 1",
        "5": "SIGN = 1",
    }.items():
        add_wheel(own_index, version, code)
    found = installing.command("bisect", "suite.yaml", "--package", "mine", "--good", "1", "--bad", "5").green()
    assert found.stdout.endswith("\n4\n") and "3 is passed over: No module named 'absent'" in found.out
    assert "It may have begun in 3" in found.out


@pytest.mark.whole_run
def test_a_failed_install_is_unavailable_even_if_optional_and_keeps_its_password(installing):
    asked = []

    class EmptyIndex(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyIndex) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        installing.env["PIP_CONFIG_FILE"] = str(
            installing.write(
                "pip.conf",
                f"[global]\nindex-url = http://me:hunter22@127.0.0.1:{index.server_port}/simple\nextra-index-url =",
            )
        )
        installing.suite(
            "targets: {t: {provider: cpu, packages: [private-runtime==1.0], optional: true}}\nmodels: {m: {path: turned.onnx}}"
        )
        run = installing.run()
        index.shutdown()
    assert (run.status, run.only["cause"]) == (1, "unavailable") and "/simple/private-runtime/" in asked
    assert "cannot install private-runtime==1.0" in run.only["message"] and "not found" in run.only["message"]
    assert "hunter22" not in run.out + str(run.results)


@pytest.mark.parametrize("entry", ["onnxruntime=1.28", "--index-url=elsewhere", "./source", "onnxruntime 1.28"])
def test_a_bad_requirement_is_a_mistake(project, entry):
    project.model("m.onnx", DENSE)
    [(line, words)] = project.problems(f"targets: {{cpu: {{packages: ['{entry}']}}}}\nmodels: {{m: {{path: m.onnx}}}}")
    assert line == 1 and "is no requirement" in words


def test_a_release_takes_the_place_of_its_package():
    entries = ["ONNXRuntime_GPU[cuda]>=1.20", "numpy<2", "/wheels/onnxruntime_gpu-1.0-py3-none-any.whl"]
    assert with_release(entries, "onnxruntime-gpu", "1.25") == ("onnxruntime-gpu[cuda]==1.25", "numpy<2")
    assert [is_pinned(own) for own in ("a==1.2", "a==1.*", "a>=1", "a")] == [True, False, False, False]


def test_pips_variables_win_over_its_files_and_uvs_over_both():
    listing = "global.index-url='http://127.0.0.1/a'\nglobal.cert='/certificates'\ndownload.no-index='1'"
    assert index_from_pip(listing, {}) == ({"UV_INDEX_URL": "http://127.0.0.1/a", "SSL_CERT_FILE": "/certificates"}, ())
    found = index_from_pip(listing, {"PIP_INDEX_URL": "http://127.0.0.1/b", "SSL_CERT_FILE": "/own"})
    assert found.variables == {"UV_INDEX_URL": "http://127.0.0.1/b"}
