"""suiterun's whole command against its rivals. Usage: speed.py [NAME...]"""

import shutil
import statistics
import subprocess
import sys
import time

import onnx
import subjects
from huggingface_hub import hf_hub_download
from measuring import (
    HERE,
    SUITERUN,
    every_round,
    in_turn,
    jobs_in,
    measure,
    peak_of_all,
    ratio,
    run_chosen,
    suite,
    text_model,
    verdict,
)

from suiterun.sources.finding import exported_cases
from suiterun.storage.cache import Cache


def afresh(folder, name, command, **options):
    """As on a new agent: with no cache and no history."""
    for earlier in ("cache", name):
        shutil.rmtree(folder / earlier, ignore_errors=True)
    return measure(command, **options)


def cases(folder):
    with Cache(folder / "exported") as cache:
        root = exported_cases(cache)
    command = suite(folder, "cases", path=str(root))
    loop = [sys.executable, HERE / "rivals/plain_loop.py", root]
    times = every_round(
        15,
        loop=lambda: measure(loop),
        halves=lambda: measure(["sh", "-c", '"$@" 0 2 & "$@" 1 2 && wait $!', "sh", *loop]),
        cold=lambda: afresh(folder, "cases", command, statuses=(1,)),
        warm=lambda: measure(command, statuses=(1,)),
    )
    print(f"  the floor, which is the loop cut in two halves side by side: {ratio(times['halves'], times['loop']):.3g}")
    yield verdict("ONNX's cases with an empty cache, over the plain loop", ratio(times["cold"], times["loop"]), 1.4)
    yield verdict("ONNX's cases on the second night, over the plain loop", ratio(times["warm"], times["loop"]), 1.4)


def minilm_sweep(folder):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    dims = {"batch_size": [1, 3, 8], "sequence_length": [1, 17, 64, 128, 256, 512]}
    return model, suite(folder, "minilm", path=model, dims=dims)


def minilm(folder):
    model, command = minilm_sweep(folder)
    rival = [sys.executable, HERE / "rivals/polygraphy_sweep.py", model]
    bare = [sys.executable, HERE / "rivals/bare_sweep.py", model, "ORT_ENABLE_ALL"]
    times = every_round(
        11,
        rival=lambda: measure(rival),
        cold=lambda: afresh(folder, "minilm", command),
        warm=lambda: measure(command),
        both_bare=lambda: measure([*bare, "ORT_DISABLE_ALL"]),
        one_bare=lambda: measure(bare),
    )
    floors = [ratio(times[name], times["rival"]) for name in ("both_bare", "one_bare")]
    print(f"  the floors, which are the same loads and runs in the bare runtime: {floors[0]:.3g} and {floors[1]:.3g}")
    yield verdict("MiniLM with an empty cache, over Polygraphy", ratio(times["cold"], times["rival"]), 1.8)
    yield verdict("MiniLM on the second night, over Polygraphy", ratio(times["warm"], times["rival"]), 0.6)


def minilm_memory(folder):
    model, command = minilm_sweep(folder)
    ratios = []
    for _ in range(3):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        ours, theirs = peak_of_all(command), peak_of_all([sys.executable, HERE / "rivals/polygraphy_sweep.py", model])
        print(f"  {ours >> 20} MiB against {theirs >> 20} MiB")
        ratios.append(ours / theirs)
    yield verdict("MiniLM's peak memory with an empty cache, over Polygraphy's", statistics.median(ratios), 2)


def decoder_memory(folder):
    """The peak of all processes together, over 8 steps with an empty cache."""
    onnx.save(subjects.distilgpt2(), folder / "inside.onnx")
    subjects.saved(folder, "outside", subjects.distilgpt2(), {})
    subjects.save_made_up_decoder(folder / "large.onnx", gibibytes=4)
    files = {
        "inside": "distilgpt2 in one file",
        "outside": "distilgpt2 with external weights",
        "large": "a made-up decoder with 4 GiB of external weights",
    }
    for name, words in files.items():
        peak = peak_of_all(suite(folder, name, path=f"{name}.onnx", steps=8, dims={"batch": 1}))
        assert jobs_in(folder / name)[0]["rounding"], "nothing was measured"
        size = sum(file.stat().st_size for file in folder.glob(f"{name}.*"))
        yield verdict(f"the peak memory for {words}, over its size", peak / size, 3.3)


def tiny_jobs(folder, name, sizes, **keys):
    graph = "g (float[a] x, float[b] y, float[c] z) => (float[T] all) { all = Concat <axis = 0> (x, y, z) }"
    dims = {dimension: list(own) for dimension, own in zip("abc", sizes, strict=True)}
    return suite(folder, name, path=text_model(folder, graph), dims=dims, sweep={"points": "all"}, **keys)


def sweep_of(folder, thousands, **keys):
    return tiny_jobs(folder, f"j{thousands}", [range(1, 51), range(1, 21), range(1, thousands + 1)], **keys)


def million(folder):
    """Against every tenth of those jobs, which are as large, before and after."""
    sizes = range(1, 101)
    every, some = tiny_jobs(folder, "every", [sizes] * 3), tiny_jobs(folder, "some", [sizes[4::10], sizes, sizes])
    before, whole = afresh(folder, "some", some), afresh(folder, "every", every, weigh=True)
    second_night = measure(every, weigh=True)
    after = afresh(folder, "some", some)
    print(f"  100,000 jobs: {before.seconds:.0f} and {after.seconds:.0f} s")
    print(f"  1,000,000: {whole.seconds:.0f} s, and {second_night.seconds:.0f} s on the second night")
    yield verdict("1,000,000 jobs over 100,000", 2 * whole.seconds / (before.seconds + after.seconds), 11)
    yield verdict("the parent's GiB at 1,000,000 jobs", whole.peak_bytes / 2**30, 1)
    yield verdict("the same on the second night", second_night.peak_bytes / 2**30, 1)
    largest = max(page.stat().st_size for page in (folder / "every").rglob("*.html"))
    yield verdict("the largest page's MB", largest / 1e6, 2)


def stopping(folder):
    """SIGTERM in a run of 100,000 jobs, when few of them are done and when most are."""
    command = sweep_of(folder, 100, reference="none")
    for done in (1000, 95_000):
        journal = folder / "j100/journal.jsonl"
        process = subprocess.Popen([*map(str, command), "--resume"], stdout=subprocess.DEVNULL)
        while not journal.exists() or journal.read_bytes().count(b"\n") < done:
            time.sleep(0.2)
        start = time.perf_counter()
        process.terminate()
        assert process.wait() == 143
        yield verdict(f"seconds from SIGTERM to the reports, {done:,} jobs done", time.perf_counter() - start, 5)


def memory(folder):
    model = text_model(folder, "g (float[16384, 1] x, float[1, 16384] y) => (float[16384, 16384] z) { z = Add (x, y) }")
    found = measure(suite(folder, "large", path=model), weigh=True)
    print(f"  an output of 1 GiB: {found.seconds:.1f} s")
    yield verdict("the parent's GiB with an output of 1 GiB", found.peak_bytes / 2**30, 3)


def help(_):
    yield verdict("seconds for --help", in_turn(9, help=lambda: measure([*SUITERUN, "--help"]))["help"], 0.2)


if __name__ == "__main__":
    run_chosen(cases, minilm, minilm_memory, decoder_memory, million, stopping, memory, help)
