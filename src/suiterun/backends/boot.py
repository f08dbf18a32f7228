"""The script that a worker runs.

It loads this package by its path instead of putting the folder above on `sys.path`, so that nothing
else in suiterun's environment becomes importable from a target's own.
"""

import contextlib
import importlib
import importlib.util
import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location("suiterun", os.path.join(os.path.dirname(here), "__init__.py"))
    assert spec and spec.loader
    sys.modules["suiterun"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["suiterun"])
    for runtime in sys.argv[1:]:  # A worker that is started early imports its runtime while it waits.
        with contextlib.suppress(Exception):  # The backend reports a failed import later.
            importlib.import_module(runtime)
    importlib.import_module("suiterun.backends.serve").serve()


if __name__ == "__main__":
    main()
