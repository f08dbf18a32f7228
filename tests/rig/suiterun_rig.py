"""A backend that computes with ONNX Runtime, and misbehaves as its target's `options` say.

sleep          seconds that a run takes
load_sleep     seconds that each load but the first takes
load_takes     seconds that every load takes
holds          bytes that a session holds
leaves_all     every node is said to be left on the CPU
trace          the text of its profile
stretch        a factor by which each run is drawn out, with the processor kept busy
diary          a file that gets a line for each load, and for each run's start and end
wrong_node     a node whose output is too large by `wrong_by`...
wrong_from     ...once the first axis of an input is this long...
wrong_with     ...and this other node feeds it unseen, as in a fusion...
wrong_after    ...and the session has run this size before
wrong_every    ...and only in each so many of the worker's runs that could be wrong
wrong_ops      operators whose nodes are all wrong so; `Elu.alpha` only those with that attribute
flood          bytes that each run prints, for ever if negative
poisoned_by    a graph after which the next model crashes the worker
fail_once      a file: while it is absent, a run makes it and then does what `fail_how` says
stale_every    each so many runs of a session, it gives the last run's outputs
jitter         each run's outputs are larger than the last one's by this share
leak           bytes that each run keeps
wrong_beyond   outputs are doubled where an input has a magnitude over this
keeps_inputs   it keeps its last inputs, and fails if they have changed
damages        each so many runs of the whole graph, a part of its first output is damaged; see `damaging.py`
leak_by_shape  bytes that it keeps for each new shape
misuses        memory: it changes its `inputs`, reuses its `outputs`, or gives a `dangling` or a safe `view` of its input
shares_state   each caller gets the answer that was computed last, by whichever thread
longer         outputs get a further axis
blurts         where it quotes its settings, and any strings that it is fed: start, load, run, crash or remark
gpu_leak       bytes that each run keeps on the GPU, through the stand-in for CUDA's runtime
exclusive      a file that one process at a time may lock, as it may a GPU in exclusive mode
fills_gpu_in   load or run: that runs out of memory if the diary shows a model in another living process
dead_devices   a folder: a device named in it fails everything; a graph called `breaker` adds the first
"""

import ctypes
import fcntl
import functools
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

from suiterun.backends import Backend, Runtime, Session

poisoned = False
loaded = []


class Rig(Backend):
    def describe(self):
        options = self.target["options"]
        if options.get("blurts") == "start":
            raise RuntimeError(blurted(options))
        return Runtime(
            "rig", os.environ.get("RIG_VERSION", "1.0"), adapter=blurted(options) if "blurts" in options else ""
        )

    def load(self, request):
        if "exclusive" in self.target["options"]:
            take_gpu(self.target["options"]["exclusive"])
        return RigSession(self.target["options"], request)


@functools.cache
def take_gpu(path):
    try:
        fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError("CUDA failure 46: CUDA-capable device(s) is/are busy or unavailable") from None


def blurted(options, feeds=()):
    """Plain, escaped and in capitals, and so long that suiterun must cut it."""
    strings = [item for name in feeds if feeds[name].dtype == object for item in feeds[name].flat]
    said = [*map(str, options.values()), os.environ.get("RIG_TOKEN", ""), *strings]
    return f"refused {' '.join(said)} {said!r} {json.dumps(said).upper()} " * 60


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


CHANCES = itertools.count()


class RigSession(Session):
    def __init__(self, options, request):
        global poisoned
        self.healthy = session_of(request.path)
        self.graph = self.healthy.get_modelmeta().graph_name
        self.device = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        kept = ("dead_devices",) if self.graph == "probe" else options
        self.options = {name: options[name] for name in kept if name in options}
        self.faulty = self.with_fault(request.path) if {"wrong_node", "wrong_ops"} & {*self.options} else None
        self.seen, self.earlier, self.kept, self.inputs = set(), [], [], []
        self.by_shape = {}
        self.note("load", ranges=request.ranges, blas=os.environ.get("OPENBLAS_NUM_THREADS"))
        self.require_room("load")
        self.trace = f"{request.profile_prefix}.json"
        if self.options.get("leaves_all"):
            self.provider, self.placement = "Rig", [("CPU", "product", "MatMul")]
        if self.options.get("blurts") == "load":
            raise RuntimeError(blurted(options))
        self.warnings = [blurted(options)] if self.options.get("blurts") == "remark" else []
        time.sleep(self.options.get("load_takes", 0))
        self.held = b"x" * self.options.get("holds", 0)
        if "load_sleep" in self.options:
            time.sleep(self.options["load_sleep"] if loaded else 0)
            loaded.append(self.graph)
        if poisoned == "refuses":
            raise RuntimeError("basic_string::_M_create")
        if poisoned:
            os.kill(os.getpid(), signal.SIGSEGV)
        poisoned = self.graph == self.options.get("poisoned_by") and self.options.get("then", "crashes")

    def with_fault(self, path):
        import onnx

        model = onnx.load(path)
        nodes = {node.name or node.output[0]: node for node in model.graph.node}
        partner, exposed = self.options.get("wrong_with"), {output.name for output in model.graph.output}
        operators = set(self.options.get("wrong_ops", "").split())
        wrong = [
            node
            for name, node in nodes.items()
            if name == self.options.get("wrong_node")
            or operators & {node.op_type, *(f"{node.op_type}.{own.name}" for own in node.attribute)}
        ]
        if not wrong or (partner and (partner not in nodes or nodes[partner].output[0] in exposed)):
            return None
        error = np.float32(self.options.get("wrong_by", 0.5))
        model.graph.initializer.append(onnx.numpy_helper.from_array(error, "rig_error"))
        for number, node in enumerate(wrong):
            model.graph.node.append(onnx.helper.make_node("Add", [f"rig_right{number}", "rig_error"], [node.output[0]]))
            node.output[0] = f"rig_right{number}"
        return session_of(model.SerializeToString())

    def note(self, event, **more):
        if "diary" in self.options:
            entry = {"event": event, "graph": self.graph, "device": self.device, "pid": os.getpid(), "at": time.time()}
            with open(self.options["diary"], "a") as diary:
                diary.write(json.dumps(entry | more) + "\n")

    def require_room(self, phase):
        if self.options.get("fills_gpu_in") == phase:
            time.sleep(0.3)  # For the other process to load its model.
            others = {json.loads(line)["pid"] for line in Path(self.options["diary"]).read_text().splitlines()}
            if any(os.path.exists(f"/proc/{pid}") for pid in others - {os.getpid()}):
                self.note("no room")
                raise RuntimeError("CUDA failure 2: out of memory")

    def end_profile(self):
        if "trace" not in self.options:
            return None
        Path(self.trace).write_text(self.options["trace"])
        return self.trace

    def unsteadily(self, outputs, feeds):
        options = self.options
        self.kept.append(b"x" * options.get("leak", 0))
        if "gpu_leak" in options:
            ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), options["gpu_leak"])
        if options.get("keeps_inputs"):
            assert all(np.array_equal(*pair) for pair in self.inputs), "its inputs have changed"
            self.inputs = [*self.inputs[-6:], *((value, value.copy()) for value in feeds.values())]
        last, self.earlier = self.earlier, outputs
        if len(self.kept) % options.get("stale_every", 10**9) == 0:
            return last
        factor = 1
        if "jitter" in options:
            with open("jittered", "ab") as runs:  # It counts those of every process.
                factor += options["jitter"] * (runs.tell() + runs.write(b"."))
        if "wrong_beyond" in options and any((np.abs(x) > options["wrong_beyond"]).any() for x in feeds.values()):
            factor = 2
        if (
            "damages" in options
            and len(self.kept) % options["damages"] == 0
            and not any("/given" in name for name in feeds)
        ):
            from damaging import damaged

            name = next(iter(outputs))
            return outputs | {name: damaged(outputs[name], options.get("seed", 0))}
        if options.get("longer"):
            return {name: value[None] for name, value in outputs.items()}
        return outputs if factor == 1 else {name: value * value.dtype.type(factor) for name, value in outputs.items()}

    def carelessly(self, outputs, feeds):
        options, [name, *_], given = self.options, outputs, next(iter(feeds.values()), None)
        if "leak_by_shape" in options:
            self.by_shape.setdefault(given.shape, b"x" * options["leak_by_shape"])
        if options.get("shares_state"):
            self.latest = outputs
            time.sleep(0.002)
            return self.latest
        if (misuse := options.get("misuses")) == "inputs":
            given += 1
        elif misuse == "outputs":
            self.by_shape.setdefault(given.shape, outputs[name])[...] = outputs[name]
            return {name: self.by_shape[given.shape]}
        elif misuse == "dangling":
            return {name: np.frombuffer((ctypes.c_char * given.nbytes).from_address(given.ctypes.data), given.dtype)}
        return {name: given[...]} if misuse == "view" else outputs

    def run(self, feeds):
        options = self.options
        self.require_room("run")
        self.note("start")
        if "dead_devices" in options:
            folder = Path(options["dead_devices"])
            if self.graph == "breaker" and not any(folder.iterdir()):
                (folder / self.device).touch()
            if (folder / self.device).exists():
                raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
        if "blurts" in options:
            print(words := blurted(options, feeds), flush=True)
            if options["blurts"] == "run":
                raise RuntimeError(words)
            if options["blurts"] == "crash":
                os.abort()
        printed = 0
        while printed < options.get("flood", 0) or options.get("flood", 0) < 0:
            printed += sys.stderr.write("\x1b[31mnoise\0 [[ATTACHMENT|secret]] " * 1000 + "\n")
        if options.get("sleep"):
            time.sleep(options["sleep"])
        began = time.perf_counter()
        size = max((value.shape[0] for value in feeds.values() if value.ndim), default=0)
        primed = "wrong_after" not in options or options["wrong_after"] in self.seen
        wrong = self.faulty and size >= options.get("wrong_from", 0) and primed
        wrong = wrong and next(CHANCES) % options.get("wrong_every", 1) == 0
        self.seen.add(size)
        names = [output.name for output in self.healthy.get_outputs()]
        outputs = dict(zip(names, (self.faulty if wrong else self.healthy).run(names, feeds), strict=True))
        if "fail_once" in options and not os.path.exists(options["fail_once"]):
            Path(options["fail_once"]).touch()
            if options["fail_how"] == "crash":
                os.abort()
            outputs = {name: value + 1 for name, value in outputs.items()}
        outputs = self.carelessly(self.unsteadily(outputs, feeds), feeds)
        until = began + (time.perf_counter() - began) * options.get("stretch", 1)
        while time.perf_counter() < until:
            pass
        self.note("end")
        return outputs
