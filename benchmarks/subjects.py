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

from suiterun.backends.weights import point_at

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
    targets: tuple = ()  # Where not all of them.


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


def with_unlike_values(folder):
    """Outputs that mix values of very different sizes, and a decoder whose state is carried through its steps."""
    yield saved(folder, "detector", _detector(), {})
    masked = saved(folder, "masked", _masked_scores(), TEXT)
    # The fp16 target is left out, since that type cannot hold -1e9.
    yield masked._replace(targets=("cpu", "onnx-reference", "openvino-cpu", "webgpu", "migraphx-ref"))
    decoder = saved(folder, "distilgpt2", distilgpt2(), {"steps": 8, "dims": {"batch": 1}})
    yield decoder._replace(targets=("cpu", "openvino-cpu"))  # The others take minutes.


def _with_tail(model, text, **arrays):
    """The graph in `text` reads the model's output as `last`, and its own output replaces it."""
    tail = onnx.parser.parse_graph(text)
    model.graph.node.extend([helper.make_node("Identity", [model.graph.output[0].name], ["last"]), *tail.node])
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in arrays.items())
    del model.graph.output[:]
    model.graph.output.extend(tail.output)
    return model


def _detector():
    """ResNet-18's logits, read as 125 boxes in pixels, each with four scores."""
    text = """tail () => (float[125, 8] boxes) {
        rows = Reshape (last, table) centred = Add (rows, bias) shares = Sigmoid (centred) boxes = Mul (shares, pixels)
    }"""
    pixels = np.array([640] * 4 + [1] * 4, np.float32)
    return _with_tail(resnet18(), text, table=np.array([125, 8]), bias=np.array(6, np.float32), pixels=pixels)


def _masked_scores():
    """MiniLM's states, with seven in ten masked to -1e9."""
    text = "tail () => (float[batch_size, sequence_length, 384] scores) { scores = Where (keep, last, hidden) }"
    keep = np.random.default_rng(0).random(384) < 0.3
    return _with_tail(_minilm("model.onnx"), text, keep=keep, hidden=np.array(-1e9, np.float32))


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


def distilgpt2():
    """With its cache of keys and values, and written here for the same reason."""
    stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    arrays = {name.removeprefix("transformer."): value for name, value in stored.items()}
    arrays = {name: value for name, value in arrays.items() if not name.endswith(".attn.bias")}
    arrays |= {
        "head": arrays["wte.weight"].T.copy(),
        "heads": np.array([0, 0, 12, 64]),
        "joined": np.array([0, 0, 768]),
    }
    arrays |= {"zero": np.array(0), "one": np.array(1), "axes": np.array([1, 3])}
    numbers = {"eighth": 0.125, "hidden": -1e9, "half": 0.5, "unit": 1, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
    arrays |= {name: np.array(value, np.float32) for name, value in numbers.items()}
    nodes = []

    def node(op, *inputs, outputs=(), **attributes):
        name = f"{op.lower()}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, outputs or [name], name, **attributes))
        return nodes[-1].output[0]

    def layer(x, name):
        return node("Add", node("MatMul", x, f"{name}.weight"), f"{name}.bias")

    def normalized(x, name):
        return node("LayerNormalization", x, f"{name}.weight", f"{name}.bias")

    def gelu(x):
        inner = node("Mul", node("Add", x, node("Mul", node("Mul", node("Mul", x, x), x), "cubic")), "slope")
        return node("Mul", node("Mul", x, "half"), node("Add", node("Tanh", inner), "unit"))

    def attention(x, number):
        parts = [f"{part}{number}" for part in ("query", "key", "value")]
        node("Split", layer(x, f"h.{number}.attn.c_attn"), outputs=parts, axis=2)
        query, *new = (node("Transpose", node("Reshape", part, "heads"), perm=[0, 2, 1, 3]) for part in parts)
        keys, values = (
            node("Concat", f"past_key_values.{number}.{part}", own, outputs=[f"present.{number}.{part}"], axis=2)
            for part, own in zip(("key", "value"), new, strict=True)
        )
        scores = node("Mul", node("MatMul", query, node("Transpose", keys, perm=[0, 1, 3, 2])), "eighth")
        mixed = node("MatMul", node("Softmax", node("Where", is_seen, scores, "hidden")), values)
        return layer(node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), "joined"), f"h.{number}.attn.c_proj")

    places = node("Range", "zero", node("Gather", node("Shape", "attention_mask"), "one"), "one")
    is_seen = node("LessOrEqual", places, node("Unsqueeze", "position_ids", "axes"))
    x = node("Add", node("Gather", "wte.weight", "input_ids"), node("Gather", "wpe.weight", "position_ids"))
    for number in range(6):
        x = node("Add", x, attention(normalized(x, f"h.{number}.ln_1"), number))
        wide = gelu(layer(normalized(x, f"h.{number}.ln_2"), f"h.{number}.mlp.c_fc"))
        x = node("Add", x, layer(wide, f"h.{number}.mlp.c_proj"))
    node("MatMul", normalized(x, "ln_f"), "head", outputs=["logits"])

    def cache(prefix, length):
        names = (f"{prefix}.{number}.{part}" for number in range(6) for part in ("key", "value"))
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 12, length, 64]) for name in names]

    lengths = {"input_ids": "tokens", "position_ids": "tokens", "attention_mask": "total"}
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", own]) for name, own in lengths.items()]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "tokens", 50257])
    weights = [numpy_helper.from_array(value, name) for name, value in arrays.items()]
    sides = inputs + cache("past_key_values", "past"), [logits, *cache("present", "total")]
    graph = helper.make_graph(nodes, "distilgpt2", *sides, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def save_made_up_decoder(path, gibibytes):
    """Saves a decoder of random weights, whose layers have 64 MiB each. They are never in memory together."""
    layers = range(16 * gibibytes)
    body = "".join(
        f"""
        m{n} = MatMul (h{n}, w{n})  r{n} = Div (m{n}, root)  e{n} = Erf (r{n})  s{n} = Add (e{n}, unit)
        p{n} = Mul (m{n}, s{n})  g{n} = Mul (p{n}, half)  a{n} = Add (h{n}, g{n})
        h{n + 1} = LayerNormalization (a{n}, ones)"""
        for n in layers
    )
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (int64[batch, tokens] input_ids, float[batch, 1, past, 4096] "past_key_values.0.key")
        => (float[batch, tokens, 4096] logits, float[batch, 1, total, 4096] "present.0.key")
        <float root = {{1.4142135}}, float unit = {{1}}, float half = {{0.5}}, int64[1] heads = {{1}}> {{
            h0 = Gather (w0, input_ids)
            {body}
            logits = Identity (h{len(layers)})
            new = Unsqueeze (h0, heads)
            "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", new)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(4096, np.float32), "ones"))
    random = np.random.default_rng(0)
    with open(path.with_suffix(".weights"), "wb") as stream:
        for n in layers:
            offset, length = stream.tell(), stream.write(random.standard_normal((4096, 4096), np.float32) / 128)
            tensor = model.graph.initializer.add(name=f"w{n}", data_type=TensorProto.FLOAT, dims=[4096, 4096])
            point_at(tensor, path.with_suffix(".weights").name, offset, length)
    onnx.save(model, path)
