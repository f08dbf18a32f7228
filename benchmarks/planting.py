"""Plants single faults in a model. Each kind lists every place where it could be, and a seed chooses among them."""

import itertools
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization", "LayerNormalization", "Conv", "Gemm", "MatMul", "LSTM"}
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM"}


class Graph:
    """A fresh copy of a model to plant one fault in. Its other weights stay in the original's file."""

    def __init__(self, path):
        self.model, self.folder = onnx.load(path, load_external_data=False), str(path.parent)
        self.nodes = self.model.graph.node
        self.constants = {tensor.name: tensor for tensor in self.model.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t

    def float_constants(self, operators):
        """Each as its reader's number and the operand's position."""
        for number, node in enumerate(self.nodes):
            for position, name in enumerate(node.input) if node.op_type in operators else ():
                if name in self.constants and self.constants[name].data_type in (
                    TensorProto.FLOAT,
                    TensorProto.FLOAT16,
                ):
                    yield number, position

    def rank(self, number, position):
        return len(self.constants[self.nodes[number].input[position]].dims)

    def change(self, number, position, edit):
        """For that one reader."""
        name = self.nodes[number].input[position]
        value = numpy_helper.to_array(self.constants[name], self.folder).copy()
        value = np.asarray(edit(value)).astype(value.dtype)
        if sum(list(node.input).count(name) for node in self.nodes) > 1:
            self.nodes[number].input[position] = self.constant(value)
        else:
            self.constants[name].CopyFrom(numpy_helper.from_array(value, name))

    def constant(self, value):
        name = f"planted{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def replace(self, number, *steps):
        """Each step is an operator and its operands, among which None is the result of the step before."""
        result, made = self.nodes[number].output[0], None
        del self.nodes[number]
        for offset, (op, *operands) in enumerate(steps):
            names = [made if operand is None else self._name(operand) for operand in operands]
            made = result if offset == len(steps) - 1 else f"{result}/planted{offset}"
            self.nodes.insert(number + offset, helper.make_node(op, names, [made]))

    def _name(self, operand):
        return operand if isinstance(operand, str) else self.constant(np.array(operand, np.float32))


def _changing(places, edit):
    return [partial(Graph.change, number=number, position=position, edit=edit) for number, position in places]


def constant_changed(share, graph):
    return _changing(graph.float_constants(ARITHMETIC), lambda value: value.astype(np.float64) * (1 + share))


def weights_in_fp16(graph):
    places = [place for place in graph.float_constants(LAYERS) if graph.rank(*place) > 1]
    return _changing(places, lambda value: value.astype(np.float16))


def bias_dropped(graph):
    places = graph.float_constants({"Add", "Conv", "Gemm", "BatchNormalization", "LayerNormalization"})
    biases = [(number, position) for number, position in places if graph.rank(number, position) == 1]
    return _changing(
        [place for place in biases if graph.nodes[place[0]].op_type == "Add" or place[1] == 2], np.zeros_like
    )


def tap_dropped(graph):
    """One weight of a layer."""

    def without_one(value):
        value.flat[np.random.default_rng(value.size).integers(value.size)] = 0
        return value

    return _changing([place for place in graph.float_constants(LAYERS) if graph.rank(*place) > 1], without_one)


def residual_dropped(graph):
    """An Add of a layer's result and its own input, or of two equal branches, keeps only its first operand."""
    inferred = onnx.shape_inference.infer_shapes(graph.model).graph
    kinds = {value.name: value.type.tensor_type for value in (*inferred.value_info, *inferred.input)}
    floats = {name: len(kind.shape.dim) for name, kind in kinds.items() if kind.elem_type == TensorProto.FLOAT}
    readers = [name for node in graph.nodes for name in node.input]

    def is_residual(node):
        computed = all(name in floats and name not in graph.constants for name in node.input)
        return node.op_type == "Add" and computed and readers.count(node.input[0]) == 1 < readers.count(node.input[1])

    def drop(own, number):
        own.replace(number, ("Mul", own.nodes[number].input[1], 0), ("Add", own.nodes[number].input[0], None))

    return [partial(drop, number=number) for number, node in enumerate(graph.nodes) if is_residual(node)]


def activation_approximated(graph):
    def approximate(own, number):
        op, [x] = own.nodes[number].op_type, own.nodes[number].input
        steps = {
            "Erf": [("Mul", x, x), ("Mul", None, 0.100906), ("Add", None, 1.128379), ("Mul", None, x), ("Tanh", None)],
            "Sigmoid": [("HardSigmoid", x)],
            "Tanh": [("Max", x, -1), ("Min", None, 1)],
            "Relu": [("Mul", x, 50), ("Sigmoid", None), ("Mul", None, x)],
        }
        own.replace(number, *steps[op])

    activations = [
        number for number, node in enumerate(graph.nodes) if node.op_type in ("Erf", "Sigmoid", "Tanh", "Relu")
    ]
    return [partial(approximate, number=number) for number in activations]


def _quantization_constants(graph, suffix):
    """One of each layer's weights or results, by the names that ONNX Runtime's quantizer gives."""
    for number, node in enumerate(graph.nodes):
        for position, name in enumerate(node.input):
            is_bias = "bias" in name
            if name in graph.constants and name.endswith(suffix) and node.op_type != "QuantizeLinear" and not is_bias:
                yield number, position


def scale_off(graph):
    places = list(_quantization_constants(graph, "_scale"))
    places = places or [place for place in graph.float_constants(LAYERS) if graph.rank(*place) > 1]
    return _changing(places, lambda value: value.astype(np.float64) * 1.1)


def zero_point_off(graph):
    return _changing(
        _quantization_constants(graph, "_zero_point"), lambda value: value - 4 if value.max() > 99 else value + 4
    )


FINE = {
    "1%": partial(constant_changed, 1e-2),
    "0.1%": partial(constant_changed, 1e-3),
    "0.01%": partial(constant_changed, 1e-4),
    "fp16-weights": weights_in_fp16,
    "bias": bias_dropped,
    "tap": tap_dropped,
    "residual": residual_dropped,
    "activation": activation_approximated,
}
COARSE = {"scale": scale_off, "zero-point": zero_point_off}


def planted(subject, kinds, most, seed):
    """Yields the name and path of each faulty copy, taking the kinds in turn."""
    random, original = np.random.default_rng([seed, *subject.name.encode()]), Graph(subject.path)
    shuffled = []
    for kind, places in kinds.items():
        faults = places(original)
        shuffled.append(
            [(f"{subject.name}-{kind}-{index}", faults[index]) for index in random.permutation(len(faults))]
        )
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*shuffled)))
    for name, plant in itertools.islice(in_turn, most):
        graph, path = Graph(subject.path), subject.path.with_name(f"{name}.onnx")
        plant(graph)
        path.write_bytes(graph.model.SerializeToString())
        yield name, path
