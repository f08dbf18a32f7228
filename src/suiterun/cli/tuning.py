"""All the tunings of suiterun's own process. Each stays only while it alone saves over 5% of some run's time.

docs/performance.md has their figures.
"""

import gc
import importlib
import os


def tune_process() -> None:
    """Applies the tunings. It must be called before anything imports NumPy."""
    gc.set_threshold(200_000, 50, 100)  # Imports, plans and results make many objects, and hardly any garbage cycles.
    _import_numpy_without_threads()


def _import_numpy_without_threads() -> None:
    """Imports NumPy with one BLAS thread. Comparing outputs needs no more, and starting the others takes time."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]  # Workers must not inherit it.
