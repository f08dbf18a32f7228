"""A plugin that wraps a real backend, and brings its device down before each run with three rows."""

import ctypes
import dataclasses
import os

from suiterun.backends import Backend, registry

WRITES_TO_NULL = b"""
.version 6.3
.target sm_75
.address_size 64
.visible .entry fault() {
    .reg .b64 address;
    mov.u64 address, 0;
    st.global.u32 [address], 1;
    ret;
}
"""


def fault_the_device():
    if os.environ.get("SUITERUN_GPU_VENDOR") != "nvidia":
        os.abort()  # As ROCm does on an illegal address.
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    error = (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)  # The runtime's own context.
        or driver.cuCtxSetCurrent(context)
        or driver.cuModuleLoadData(ctypes.byref(module), WRITES_TO_NULL)
        or driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"fault")
        or driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    )
    if error:  # The run then passes, so the test fails.
        print(f"the faulty kernel did not start: CUDA error {error}")
    else:
        driver.cuCtxSynchronize()


class Faulty(Backend):
    def __init__(self, target):
        super().__init__(target)
        self.real = registry.backend_class(os.environ["REAL_BACKEND"])(dict(target))

    def describe(self):
        return self.real.describe()

    def load(self, request):
        shapes = {name: [low for low, _, _ in axes] for name, axes in request.ranges.items()}
        session = self.real.load(dataclasses.replace(request, first_shapes=shapes))
        run = session.run

        def run_after_a_fault(feeds):
            fault_the_device()
            return run(feeds)

        session.run = run_after_a_fault if shapes["x"][0] == 3 else run
        return session
