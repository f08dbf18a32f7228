"""What ONNX's schemas say of a node's attributes and inputs."""

from typing import Any

import onnx

from suiterun.results import Condition
from suiterun.tensors.protos import as_text

ANY = "*"


def formal_of(schema: Any, position: int) -> Any:
    return schema.inputs[min(position, len(schema.inputs) - 1)]


def plain_value(attribute: onnx.AttributeProto) -> Condition:
    """As a suite would write it. A tensor or a graph is only said to be there."""

    def plain(item: Any) -> Any:
        return as_text(item) if isinstance(item, bytes) else float(f"{item:.6g}") if isinstance(item, float) else item

    value = onnx.helper.get_attribute_value(attribute)
    items = [plain(item) for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(item, str | int | float) for item in items):
        return ANY
    found: Condition = items if isinstance(value, list) else items[0]
    return found


def settings_of(node: onnx.NodeProto, schema: Any) -> tuple[dict[str, Condition], dict[str, Condition]]:
    """Its attributes and optional inputs by name: those that it gives, and the defaults."""
    given = {attribute.name: plain_value(attribute) for attribute in node.attribute}
    if schema is None:
        return given, {}
    given |= {formal_of(schema, position).name: ANY for position, name in enumerate(node.input) if name}
    defaults = {
        name: plain_value(own.default_value) for name, own in schema.attributes.items() if own.default_value.type
    }
    return given, defaults


def main_operand(node: onnx.NodeProto) -> int:
    """The place of the input whose type is the node's `type`."""
    return int(node.op_type == "Where")
