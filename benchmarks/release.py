"""Gating a release: what a long job of samples costs, and whether the shipped gate sees a wrong scale."""

import random
import shutil
import sys

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from measuring import HERE, in_turn, jobs_in, measure, peak_of_all, run_chosen, suite, verdict

SUITES = HERE.parent / "suites"
INT8, FP32, TOKENIZER = (
    hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    for name in ("onnx/model_quantized.onnx", "onnx/model.onnx", "tokenizer.json")
)
BATCH, LEAST_DB = 16, 8


def over_lines(folder, number, **keys):
    """The command for so many distinct lines, each the first half of one sentence and the second of another."""
    sentences = [line.split() for line in (SUITES / "samples/sentences.txt").read_text().splitlines()]
    source = random.Random(0)
    pairs = (source.sample(sentences, 2) for _ in range(number))
    lines = (
        " ".join([*first[: len(first) // 2], str(index), *second[len(second) // 2 :]])
        for index, (first, second) in enumerate(pairs)
    )
    (folder / f"{number}.txt").write_text("\n".join(lines))
    samples = {"text": f"{number}.txt", "tokenizer": TOKENIZER, "batch": BATCH}
    keys |= {"path": INT8, "previous": FP32, "samples": samples, "tolerance": {"snr_db": LEAST_DB}}
    return suite(folder, f"lines-{number}", **keys)


def speed(folder):
    """With the target as its own reference, only the file is judged, as in the loop."""
    command = over_lines(folder, 2000, reference="cpu")
    rival = [
        sys.executable,
        HERE / "rivals/two_sessions.py",
        INT8,
        FP32,
        TOKENIZER,
        folder / "2000.txt",
        BATCH,
        LEAST_DB,
    ]

    def cold():
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return measure(command)

    loops = {"loop": lambda: measure([*rival, 1]), "tuned": lambda: measure([*rival, 0])}
    taken = in_turn(3, **loops, cold=cold, warm=lambda: measure(command))
    print(f"the second night takes {taken['warm'] / taken['loop']:.2f} of the loop's time")
    print(f"the first takes {taken['cold'] / taken['tuned']:.2f} of that of a loop whose idle threads do not spin")
    yield verdict("2,000 lines with an empty cache, against the loop", taken["cold"] / taken["loop"], most=1.1)
    shutil.rmtree(folder / "cache")
    first, second = (measure(over_lines(folder, 2000)).seconds for _ in range(2))
    print(f"  by default, the runtime is judged too: {first:.0f} s, and {second:.0f} s on the second night")
    yield verdict("the same by default", first / taken["loop"], most=1.1)


def memory(folder):
    peaks = []
    for number in (400, 4000):
        command = over_lines(folder, number)
        shutil.rmtree(folder / "cache", ignore_errors=True)
        peaks.append(peak_of_all(command))
        print(f"  {number:,} lines: {peaks[-1] / 2**20:,.0f} MiB, workers included")
    return [verdict("ten times the lines, against their memory", peaks[1] / peaks[0], most=1.05)]


def scales(folder):
    model, named = onnx.load(INT8), []
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name.endswith("_scale")]:
        right = onnx.numpy_helper.to_array(tensor).copy()
        tensor.CopyFrom(onnx.numpy_helper.from_array(right * np.float32(2), tensor.name))
        onnx.save(model, folder / "doubled.onnx")
        tensor.CopyFrom(onnx.numpy_helper.from_array(right, tensor.name))
        measure([*suite(folder, "doubled", path="doubled.onnx", previous=FP32), "-k", "*::conversion"], statuses=(0, 1))
        [job] = jobs_in(folder / "doubled")
        named.append(job["cause"] == "conversion" and tensor.name.removesuffix("_scale") in job["message"])
    return [verdict("doubled scales that are red, with their weight named", sum(named), least=len(named))]


run_chosen(speed, memory, scales)
