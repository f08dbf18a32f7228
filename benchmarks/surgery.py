"""Edits an exported graph, to plant a fault in it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from suiterun.graph.nodes import in_execution_order


class Surgery:
    """Edits a graph. Every node that it adds is called `planted`, with a number."""

    def __init__(self, path):
        self.model = onnx.load(path, load_external_data=False)
        self.graph, self.folder, self.added = self.model.graph, path.parent, 0
        del self.graph.value_info[:]

    def node(self, op, *inputs, **attributes):
        names = [
            own if isinstance(own, str) else self.node("Constant", value=numpy_helper.from_array(np.array(own)))
            for own in inputs
        ]
        self.added += 1
        name = f"planted{self.added}"
        self.graph.node.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def save(self, path):
        in_execution_order(self.graph)
        onnx.save(self.model, path)

    def nth(self, op, number):
        return [node for node in self.graph.node if node.op_type == op][number]

    def reroute(self, name, change):
        """Gives a tensor's readers what `change` makes of it."""
        readers = list(self.graph.node)
        changed = change(name)
        for node in readers:
            node.input[:] = [changed if own == name else own for own in node.input]

    def tail(self, change, shape=None):
        output = self.graph.output[0]
        for node in self.graph.node:
            node.output[:] = ["unchanged" if name == output.name else name for name in node.output]
        self.graph.node.append(helper.make_node("Identity", [change("unchanged")], [output.name]))
        if shape:
            output.CopyFrom(helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))

    def mask_term(self, layer):
        """Returns the node that adds the mask to one layer's scores."""
        producers = {name: node for node in self.graph.node for name in node.output}
        node = producers[self.nth("Softmax", layer).input[0]]
        while node.op_type == "Cast":
            node = producers[node.input[0]]
        return node


def mask_ignored(s):
    s.reroute("attention_mask", lambda mask: s.node("Max", mask, [1]))
