"""The models that verdicts.py judges, each with the suite keys that it needs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download
from measuring import HERE
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from safetensors.numpy import load_file

IMAGE = (1, 3, 64, 64)  # MIGraphX's `ref` needs minutes for 224 x 224.
TEXT = {"dims": {"batch_size": 2, "sequence_length": 9}}
SPEECH = {
    "dims": {"batch_size": 1, "phonemes": 12},
    "inputs": {"input_lengths": {"fill": "phonemes"}, "scales": {"value": [0, 1, 0]}},
}
SMALL = {
    "attention": {"dims": {"batch": 3, "tokens": 17}},
    "convolution": {"dims": {"batch": 4}},
    "lstm": {"dims": {"steps": 9, "batch": 4}},
    "control-flow": {"dims": {"batch": 5}, "repeats": 2},
}


class Subject(NamedTuple):
    name: str
    path: Path
    keys: dict


def saved(folder, name, model, keys):
    """With its large weights outside it, so that its faulty copies can share them."""
    path = folder / f"{name}.onnx"
    onnx.save(model, path, save_as_external_data=True, location=f"{name}.weights", size_threshold=1 << 14)
    return Subject(name, path, keys)


def in_fp32(folder):
    yield saved(folder, "minilm", _minilm("model.onnx"), TEXT)
    yield saved(folder, "resnet18", resnet18(), {})
    piper = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    yield saved(folder, "piper", onnx.load(piper), SPEECH)
    for name, keys in SMALL.items():
        text = (HERE.parent / "suites/models" / f"{name}.onnxtxt").read_text()
        yield saved(folder, name, onnx.parser.parse_model(text), keys)


def in_fp16(folder):
    """Converted by ONNX Runtime's own tool, behind an fp32 interface."""
    for name, model, keys in [("minilm", _minilm("model.onnx"), TEXT), ("resnet18", resnet18(), {})]:
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
        converted.topological_sort()
        yield saved(folder, f"{name}-fp16", converted.model, keys)


def in_int8(folder):
    """One is quantized dynamically, by its publisher, and one statically, as QuantizeLinear and DequantizeLinear."""
    yield saved(folder, "minilm-int8", _minilm("model_quantized.onnx"), TEXT)
    onnx.save(resnet18(), folder / "unquantized.onnx")
    quantize_static(folder / "unquantized.onnx", folder / "quantized.onnx", _RandomImages(), reduce_range=True)
    yield saved(folder, "resnet18-int8", onnx.load(folder / "quantized.onnx"), {})


class _RandomImages(CalibrationDataReader):
    def __init__(self):
        self._images = iter(np.random.default_rng(0).uniform(-1, 1, (16, *IMAGE)).astype(np.float32))

    def get_next(self):
        return next(({"image": image} for image in self._images), None)


def _minilm(file):
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def resnet18():
    """The graph is written here, around timm's weights, so that PyTorch is not needed."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def node(op, *inputs, **attributes):
        name = f"{op.lower()}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def normalized_conv(x, conv, norm, stride):
        padding = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[padding] * 4)
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", x, *statistics)

    x = node("Relu", normalized_conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = node("Relu", normalized_conv(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        y = normalized_conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = normalized_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = node("Relu", node("Add", y, shortcut))
    logits = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [IMAGE[0], 1000])],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if value.dtype == np.float32],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
