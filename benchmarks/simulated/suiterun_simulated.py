"""A GPU that takes 10 ms for a run, and leaves the processor free meanwhile. It knows one model: y = x * k."""

import time

import numpy as np

from suiterun.backends import Backend, Runtime, Session

RUN_SECONDS = 0.01
unwritten = []  # The start and end of the last run.


class Simulated(Backend):
    def describe(self):
        return Runtime("simulated", "1")

    def load(self, request):
        return Probe() if request.path.endswith("probe.onnx") else Scaling(self.target["options"]["diary"])


class Probe(Session):
    def run(self, feeds):
        return {"y": np.maximum(feeds["x"] @ np.float32([[1, 2], [3, -4]]), 0)}


class Scaling(Session):
    def __init__(self, diary):
        self.diary = open(diary, "a", buffering=1)  # noqa: SIM115

    def run(self, feeds):
        start = time.time()
        outputs = {"y": feeds["x"] * (feeds["k"] * np.float32(1 + 2**-22))}  # Never the reference's very bits.
        if unwritten:  # During the next run, or writing would count as the device's idle time.
            print(*unwritten.pop(), file=self.diary)
        time.sleep(max(0, start + RUN_SECONDS - time.time()))
        unwritten.append((start, time.time()))
        return outputs
