"""Builds nvidia/stand_ins.c under the name of each of NVIDIA's libraries. Usage: stand_ins.py FOLDER

Each library exports what the installed providers ask of it. FOLDER gets a folder for each part of an
installation, so that a test can leave one off LD_LIBRARY_PATH.
"""

import mmap
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).parent / "nvidia/stand_ins.c"
# Each library, to the names that it owes.
LIBRARIES = {
    "cuda/libcuda.so.1": "cu[A-Z]",
    "cuda/libnvidia-ml.so.1": "nvml",
    "cuda/libcudart.so.13": "(__)?cuda|rig_allocated",
    "cuda/libcublas.so.13": "cublas(?!Lt)",
    "cuda/libcublasLt.so.13": "cublasLt",
    "cuda/libcurand.so.10": "curand",
    "cudnn/libcudnn.so.9": "cudnn",
    "tensorrt/libnvinfer.so.10": "createInfer|getInferLib|getPluginRegistry",
    "tensorrt/libnvonnxparser.so.10": "createNvOnnx",
    "tensorrt/libnvinfer_plugin.so.10": "initLibNvInfer",
}


def providers():
    packages = filter(None, map(find_spec, ["onnxruntime", "onnxruntime_ep_nv_tensorrt_rtx"]))
    return [path for found in packages for path in Path(found.origin).parent.rglob("libonnxruntime_providers_*.so")]


def symbols(*arguments):
    listing = subprocess.run(["nm", "--format=posix", *arguments], capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"^(\w+)\S* [BTU]", listing, re.MULTILINE))


def looked_up(provider):
    """The CUDA provider opens cuDNN as it runs, so those names are among its text, and not among its symbols."""
    with open(provider, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", content)}


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    compiled = folder / "stand_ins.o"
    subprocess.run(["gcc", "-c", "-fPIC", "-Wall", "-Werror", SOURCE, "-o", compiled], check=True)
    written = symbols("--defined-only", compiled)
    wanted = written | symbols("--dynamic", "--undefined-only", *providers()).union(*map(looked_up, providers()))
    for name, owes in LIBRARIES.items():
        library, exports = folder / name, folder / "exports"
        library.parent.mkdir(exist_ok=True)
        owed = sorted(filter(re.compile(owes).match, wanted))
        exports.write_text(f"{{ global: {'; '.join([*owed, 'zero'])}; local: *; }};")
        flags = [f"-soname={library.name}", f"--version-script={exports}", "--default-symver", "-Bsymbolic"]
        flags += [f"--defsym={symbol}=zero" for symbol in owed if symbol not in written]
        subprocess.run(["gcc", "-shared", compiled, "-o", library, "-Wl," + ",".join(flags)], check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
