"""The models that exporting.py has written, and their conversions by ONNX Runtime's own tools."""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from measuring import HERE
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from tokenizers import Tokenizer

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


class _Calibration(CalibrationDataReader):
    """Sentences for a model that takes text, and smooth random pictures for one that takes images."""

    def __init__(self, source):
        self._inputs = onnx.load(source, load_external_data=False).graph.input
        tokenizer = source.with_name("tokenizer.json")
        self._feeds = self._sentences(Tokenizer.from_file(str(tokenizer))) if tokenizer.exists() else self._pictures()

    def _sentences(self, tokenizer):
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        for line in (HERE.parent / "suites/samples/sentences.txt").read_text().splitlines()[:8]:
            ids = np.array([tokenizer.encode(line).ids], np.int64)
            usual = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
            usual["token_type_ids"] = (usual["position_ids"] > ids.size // 2).astype(np.int64)
            yield {own.name: usual[own.name] if own.name in usual else self._empty_cache(own) for own in self._inputs}

    @staticmethod
    def _empty_cache(declared):
        return np.zeros([1, *(axis.dim_value for axis in declared.type.tensor_type.shape.dim[1:])], np.float32)

    def _pictures(self):
        for picture in np.random.default_rng(0).normal(size=(4, 1, 3, 14, 14)).astype(np.float32):
            yield {"pixel_values": picture.repeat(16, 2).repeat(16, 3)}

    def get_next(self):
        return next(self._feeds, None)


def _static(form):
    def convert(source, path):
        """A transformer's masks are left alone, as ONNX Runtime's manual advises."""
        operators = None if source.parent.name == "resnet" else ["MatMul", "Gemm"]
        types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8, "per_channel": True}
        quantize_static(source, path, _Calibration(source), form, operators, reduce_range=True, **types)
        return onnx.load(path)

    return convert


CONVERTERS = {
    "fp32": lambda source, _: onnx.load(source),
    "fp16": lambda source, _: convert_float_to_float16(onnx.load(source), keep_io_types=True),
    "int8": _int8,
    "int4": _int4,
    "qdq": _static(QuantFormat.QDQ),
    "qoperator": _static(QuantFormat.QOperator),
}


def kinds_of(name, among=("fp32", "fp16", "int8", "int4")):
    """MatMulNBits replaces only matrix products, of which ResNet has none."""
    return [kind for kind in among if (name, kind) != ("resnet", "int4")]


def converted(name, kind):
    """Returns the path of one conversion, which is made the first time."""
    source, path = EXPORTS / name / "model.onnx", EXPORTS / name / f"{kind}.onnx"
    if not source.exists():
        sys.exit(f"{source} is missing; benchmarks/exporting.py says how to make it")
    if not path.with_suffix(".weights").exists():
        save(CONVERTERS[kind](source, path), path)
    return path
