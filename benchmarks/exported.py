"""The models that exporting.py has written, and their conversions by ONNX Runtime's own tools."""

import logging
import os
import sys
from pathlib import Path

import onnx
from measuring import HERE
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

EXPORTS = Path(os.environ.get("SUITERUN_EXPORTS", HERE.parent / ".tools/exports"))
_TEXT = {"batch_size": [1, 3], "sequence_length": 16}
_IMAGE = {"batch_size": 2, "num_channels": 3, "height": 224, "width": 224}
DECODERS = ("gpt2", "smollm2")
DIMS = {
    **dict.fromkeys(("classifier", "reranker", "tagger", "embedder"), _TEXT),
    "resnet": _IMAGE,
    "vit": _IMAGE,
    "wav2vec2": {"batch_size": 2, "sequence_length": 8000},
    **{name: {"batch_size": 2, "sequence_length": 6, "past_sequence_length": 0} for name in DECODERS},
}

logging.disable(logging.WARNING)


def save(model, path):
    """Saves a model with its weights outside it, so that its faulty copies can share them."""
    ordered = OnnxModel(model)
    ordered.topological_sort()
    path.with_suffix(".weights").unlink(missing_ok=True)
    onnx.save(ordered.model, path, save_as_external_data=True, location=f"{path.stem}.weights", size_threshold=1 << 14)


def _int8(source, path):
    """The quantizer refuses one of wav2vec2's convolutions, whose weights are computed."""
    quantize_dynamic(source, path, op_types_to_quantize=["MatMul"] if "wav2vec2" in str(source) else None)
    return onnx.load(path)


def _int4(source, _):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return quantizer.model.model


CONVERTERS = {
    "fp32": lambda source, _: onnx.load(source),
    "fp16": lambda source, _: convert_float_to_float16(onnx.load(source), keep_io_types=True),
    "int8": _int8,
    "int4": _int4,
}


def kinds_of(name):
    """MatMulNBits replaces only matrix products, of which ResNet has none."""
    return [kind for kind in CONVERTERS if (name, kind) != ("resnet", "int4")]


def converted(name, kind):
    """Returns the path of one conversion, which is made the first time."""
    source, path = EXPORTS / name / "model.onnx", EXPORTS / name / f"{kind}.onnx"
    if not source.exists():
        sys.exit(f"{source} is missing; benchmarks/exporting.py says how to make it")
    if not path.with_suffix(".weights").exists():
        save(CONVERTERS[kind](source, path), path)
    return path
