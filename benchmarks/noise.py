"""Whether `max_slowdown: 1.1` tells a slowdown from noise. Usage: noise.py [false_alarms] [detection]"""

import statistics

import numpy as np
import onnx
from measuring import jobs_in, measure, run_chosen, suite, verdict, with_rig


def looping_model(folder):
    """Real work of a few milliseconds: a loop of matrix products."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[64, 256] x) => (float[64, 256] y) <int64 rounds = {10}, bool go = {1}> {
            y = Loop (rounds, go, x) <body = b (int64 i, bool c, float[64, 256] a) => (bool d, float[64, 256] z) {
                d = Identity (c)
                p = MatMul (a, w)
                z = Tanh (p)
            }>
        }""")
    weights = np.random.default_rng(0).normal(0, 0.05, (256, 256)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "model.onnx")


def slow_verdicts(folder, times, tested, rival):
    """Each comparison is a job of its own, in new workers."""
    looping_model(folder)
    (folder / "zoo").mkdir()
    for index in range(times):
        (folder / "zoo" / f"{index}.onnx").symlink_to(folder / "model.onnx")
    command = suite(
        folder, "timed", tested | rival, path="zoo", benchmark={"max_slowdown": 1.1, "against": next(iter(rival))}
    )
    measure([*command, "--target", next(iter(tested))], statuses=(0, 1), env=with_rig())
    timed = [job for job in jobs_in(folder / "timed") if job["benchmark"]]
    assert len(timed) == times
    ratios = [job["benchmark"]["slowdown"] for job in timed]
    print(f"  measured ratios: median {statistics.median(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}")
    return sum(job["cause"] == "slow" for job in timed)


def false_alarms(folder):
    yield verdict("false alarms in 50, cpu against itself", slow_verdicts(folder, 50, {"cpu": {}}, {"cpu": {}}), 0)


def detection(folder):
    """The tests' backend keeps the processor busy for 0.3 of each run's own time."""
    slower = {"slower": {"backend": "rig", "options": {"stretch": 1.3}}}
    caught = slow_verdicts(folder, 20, slower, {"usual": {"backend": "rig"}})
    yield verdict("slowdowns of 1.3 caught in 20", caught, least=19)


if __name__ == "__main__":
    run_chosen(false_alarms, detection)
