"""A GPU that takes 10 ms for a run, and leaves the processor free meanwhile. It knows one model: y = x * k.

Its options are `diary`, the relative `error` of its answers, and `compile`, the seconds that a load computes.
"""

import time

import numpy as np

from suiterun.backends import Backend, Runtime, Session

RUN_SECONDS = 0.01
unwritten = []  # The start and end of the last run.


class Simulated(Backend):
    def describe(self):
        return Runtime("simulated", "1")

    def load(self, request):
        if request.path.endswith("probe.onnx"):
            return Probe()
        options = self.target["options"]
        end = time.time() + options.get("compile", 0)
        while time.time() < end:
            pass
        return Scaling(options["diary"], options["error"])


class Probe(Session):
    def run(self, feeds):
        return {"y": np.maximum(feeds["x"] @ np.float32([[1, 2], [3, -4]]), 0)}


class Scaling(Session):
    def __init__(self, diary, error):
        self.diary, self.factor = open(diary, "a", buffering=1), np.float32(1 + error)  # noqa: SIM115

    def run(self, feeds):
        start = time.time()
        outputs = {"y": feeds["x"] * (feeds["k"] * self.factor)}
        if unwritten:  # During the next run, or writing would count as the device's idle time.
            print(*unwritten.pop(), file=self.diary)
        time.sleep(max(0, start + RUN_SECONDS - time.time()))
        unwritten.append((start, time.time()))
        return outputs
