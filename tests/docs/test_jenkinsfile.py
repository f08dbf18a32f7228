"""What can be checked of the Jenkinsfile with no Jenkins."""

import re

from support import ROOT

CODE = re.sub(r"//.*", "", (ROOT / "Jenkinsfile").read_text())


def test_the_job_names_itself_from_the_root_so_that_it_works_in_a_folder():
    assert re.findall(r"(\S{4})env\.JOB_NAME", CODE) == ['"/${'] * 2


def test_no_timeout_of_the_whole_pipeline_encloses_the_publishing():
    sections = dict(re.findall(r"^  (\w+) \{$(.*?)^  \}", CODE, re.MULTILINE | re.DOTALL))
    assert {name for name, text in sections.items() if "timeout(" in text} == {"stages", "post"}
    assert "options" in sections and CODE.count("{") == CODE.count("}")
