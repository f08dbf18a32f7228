"""What is installed works: the wheel, and the docs' example plugin."""

import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import DENSE, ROOT

pytestmark = pytest.mark.whole_run


def install(source, into):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*command, "--target", into, source], check=True)


def test_an_installed_wheel_runs_a_suite_from_any_folder(project):
    install(ROOT, project.path / "site")
    package = project.path / "site/suiterun"
    assert (package / "schemas/suite.schema.json").is_file() and not (package / "schemas").is_symlink()
    project.env["PYTHONPATH"] = str(project.path / "site")
    where = subprocess.run(
        [sys.executable, "-c", "import suiterun; print(suiterun.__file__)"],
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert where.stdout.startswith(str(package))
    project.command(ROOT / "suites/smoke.yaml", folder="reports/smoke").green()


def test_the_example_plugin(project):
    project.model("dense.onnx", DENSE)
    project.suite("targets: {saved: {backend: reloaded, options: {format: ort}}}\nmodels: {m: {path: dense.onnx}}")
    assert "unknown backend 'reloaded'" in project.run().out
    install(ROOT / "docs/example-plugin", project.path / "site")
    project.env["PYTHONPATH"] = str(project.path / "site")
    assert project.run().green().results["targets"]["saved"]["runtime"] == "ONNX Runtime, reloaded"


@pytest.mark.parametrize(("machine", "wheel"), [("x86_64", "onnxruntime-gpu"), ("aarch64", "onnxruntime")])
def test_each_machine_gets_one_wheel_of_onnx_runtime_that_an_older_glibc_takes(machine, wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["cuda"]])
    here = {"sys_platform": "linux", "platform_machine": machine}
    assert {own.name for own in wanted if own.name.startswith("onnxruntime") and own.marker.evaluate(here)} == {wheel}
