"""What can be checked of the Jenkinsfile with no Jenkins."""

import re

import pytest
from support import ROOT

CODE = re.sub(r"//.*", "", (ROOT / "Jenkinsfile").read_text())


def test_the_job_names_itself_from_the_root_so_that_it_works_in_a_folder():
    assert re.findall(r"(\S{4})env\.JOB_NAME", CODE) == ['"/${'] * 2


def test_no_timeout_of_the_whole_pipeline_encloses_the_publishing():
    sections = dict(re.findall(r"^  (\w+) \{$(.*?)^  \}", CODE, re.MULTILINE | re.DOTALL))
    assert {name for name, text in sections.items() if "timeout(" in text} == {"stages", "post"}
    assert "options" in sections and CODE.count("{") == CODE.count("}")


@pytest.mark.whole_run
def test_a_shard_that_cannot_start_leaves_the_files_that_the_pipeline_looks_for(project):
    project.suite("models: {m: {path: absent.onnx, dims: nonsense}}")
    outcome = project.run("--shard", "1/2", "--out", "shards/1", folder="shards/1")
    assert outcome.status == 2 and outcome.results is None and "dims" in outcome.junit.find(".//error").text
    assert '!fileExists("${shard}/results.json") && fileExists("${shard}/junit.xml")' in CODE


def test_a_reproducer_is_kept_once():
    assert re.findall(r"repro\S*", CODE) == ["repro/*.zip',"] and "Attachment" not in CODE
