"""Prints the PCI address of each GPU that this process sees, as its vendor's own library says. Usage: VENDOR"""

import ctypes
import ctypes.util
import json
import os
import sys

if sys.argv[1] == "nvidia":
    library, prefix = ctypes.CDLL("libcuda.so.1"), "cu"
    count_gpus = library.cuDeviceGetCount
else:
    in_rocm = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib/libamdhip64.so")
    library, prefix = ctypes.CDLL(ctypes.util.find_library("amdhip64") or in_rocm), "hip"
    count_gpus = library.hipGetDeviceCount

count, address, found = ctypes.c_int(), ctypes.create_string_buffer(32), []
assert getattr(library, f"{prefix}Init")(0) == 0 and count_gpus(ctypes.byref(count)) == 0
for index in range(count.value):
    assert getattr(library, f"{prefix}DeviceGetPCIBusId")(address, len(address), index) == 0
    found.append(address.value.decode().lower())
print(json.dumps(found))
