"""Whether this checkout is slower than another commit, in one run. Usage: against_release.py COMMIT [NAME...]"""

import os
import shutil
import sys

from measuring import HERE, SUITERUN, every_round, measure, ratio, run_chosen, source_at, suite, verdict
from speed import minilm_sweep, sweep_of

from suiterun.sources.finding import exported_cases
from suiterun.storage.cache import Cache

COMMIT = sys.argv.pop(1)
NOISE = 1.05


def both(folder, what, command, rounds, cold=False, statuses=(0,)):
    def side(name, source):
        own = folder / f"{name}-files"
        places = ["--out", own / "out", "--cache-dir", own / "cache"] if "--out" in command else []

        def run():
            if cold:
                shutil.rmtree(own, ignore_errors=True)
            return measure([*command, *places], statuses, env=os.environ | {"PYTHONPATH": str(source)})

        return run

    times = every_round(rounds, then=side("then", source_at(COMMIT, folder)), now=side("now", HERE.parent / "src"))
    return verdict(f"{what}, now over {COMMIT}", ratio(times["now"], times["then"]), NOISE)


def cases(folder):
    with Cache(folder / "exported") as cache:
        command = suite(folder, "cases", path=str(exported_cases(cache)))
    yield both(folder, "ONNX's cases, second night", command, 15, statuses=(1,))
    yield both(folder, "ONNX's cases, empty cache", command, 15, cold=True, statuses=(1,))


def minilm(folder):
    yield both(folder, "MiniLM, second night", minilm_sweep(folder)[1], 7)
    yield both(folder, "MiniLM, empty cache", minilm_sweep(folder)[1], 7, cold=True)


def jobs(folder):
    yield both(folder, "5,000 tiny jobs, empty cache", sweep_of(folder, 5), 5, cold=True)


def help(folder):
    yield both(folder, "--help", [*SUITERUN, "--help"], 101)


if __name__ == "__main__":
    run_chosen(cases, minilm, jobs, help)
