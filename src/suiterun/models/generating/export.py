"""Turns grown graphs into checked ONNX models.

python -P -m suiterun.models.generating.export FOLDER SEED COUNT OP [OP...]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from suiterun.models.generating.catalogue import OPERATORS, VERSION
from suiterun.models.generating.growing import GrownGraph, grow_graph
from suiterun.models.generating.values import TYPE_CODES, Value

# Graphs are valid by construction. Further attempts are for a release of onnx that is stricter.
ATTEMPTS = 5


def make_model(seed: int, number: int, operators: Sequence[str]) -> onnx.ModelProto:
    """A model that passes ONNX's checker with strict shape inference, and has only these operators."""
    for attempt in range(ATTEMPTS):
        model = to_model(grow_graph(seed, number, operators, attempt))
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            refusal = error
        else:
            return model
    raise RuntimeError(f"ONNX's checker refused model {number} {ATTEMPTS} times: {refusal}") from refusal


def to_model(graph: GrownGraph) -> onnx.ModelProto:
    model = onnx.ModelProto(producer_name="suiterun", producer_version=f"generator {VERSION}")
    model.opset_import.add(domain="", version=graph.opset)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    model.graph.name = "generated"
    for node in graph.nodes:
        added = model.graph.node.add(name=node.name, op_type=node.operator, input=node.inputs, output=node.outputs)
        added.attribute.extend(helper.make_attribute(key, value) for key, value in node.attributes.items())
    model.graph.input.extend(map(_declare, graph.inputs))
    model.graph.output.extend(map(_declare, graph.outputs))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in graph.constants.items())
    return model


def _declare(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, TYPE_CODES[value.dtype], value.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write small, valid, random ONNX models, numbered from 0001.onnx.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("operators", nargs="+", choices=OPERATORS, metavar="operator")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, arguments.count + 1):
        model = make_model(arguments.seed, number, arguments.operators)
        (arguments.folder / f"{number:04}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
