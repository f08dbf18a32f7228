"""The script that a worker runs.

It loads this package by its path instead of putting the folder above on `sys.path`, so that nothing
else in suiterun's environment becomes importable from a target's own.
"""

import contextlib
import gc
import importlib
import importlib.util
import os
import sys


def main() -> None:
    gc.disable()  # What is imported here stays for good, so a search for cycles among it is wasted.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location("suiterun", os.path.join(os.path.dirname(here), "__init__.py"))
    assert spec and spec.loader
    sys.modules["suiterun"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["suiterun"])
    if sys.argv[1:]:
        _preload(sys.argv[1:])
    server = importlib.import_module("suiterun.backends.serve")
    gc.freeze()
    gc.enable()
    server.serve()


def _preload(modules: list[str]) -> None:
    """Imports a runtime early, without BLAS threads. If the import fails, the backend reports that later."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)


if __name__ == "__main__":
    main()
