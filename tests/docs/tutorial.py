"""Runs the tutorial's commands. As a program, it writes their present output into the page."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
BLOCK = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)


def with_real_output(page, folder, variables):
    shutil.copytree(PAGE.with_suffix(""), folder, dirs_exist_ok=True)
    variables = variables | {"PATH": f"{Path(sys.executable).parent}:{variables['PATH']}"}

    def rerun(block):
        commands = re.findall(r"^\$ (.*)", block[0], re.MULTILINE)
        # Showing a command must leave $? as the one before it set it.
        script = "".join(f"status=$?; echo '$ {command}'; (exit $status); {command}\n" for command in commands)
        done = subprocess.run(
            ["sh", "-c", f"exec 2>&1; {script}"], cwd=folder, env=variables, capture_output=True, text=True
        )
        return re.sub(r"(?m)^\[\d+/\d+\] after .*\n", "", done.stdout)  # A slow machine's heartbeats.

    return BLOCK.sub(rerun, page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {"SUITERUN_CACHE_DIR": f"{scratch}/cache"}
        PAGE.write_text(with_real_output(PAGE.read_text(), scratch, variables))
