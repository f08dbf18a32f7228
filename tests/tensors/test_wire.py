"""How values cross to a worker."""

import gc
import weakref

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from suiterun.compare.outputs import compare
from suiterun.inputs.values import default_rule, make_inputs
from suiterun.spec.inputs import InputRule
from suiterun.tensors import wire
from suiterun.tensors.protos import DTYPE_NAMES
from suiterun.tensors.types import ValueType, from_bits, name_of


@given(
    st.sampled_from(sorted(DTYPE_NAMES.values())),
    st.lists(st.integers(0, 30), max_size=3).map(tuple),
    st.sampled_from([(), ("sequence",), ("optional", "sequence"), ("sequence", "map")]),
    st.integers(1, 1 << 16),
)
def test_every_type_is_made_and_survives_the_wire_in_any_pieces(dtype, shape, wrappers, piece):
    rule = InputRule(ValueType(dtype, shape, wrappers, "string"), shape, *default_rule("x", dtype, None))
    made = make_inputs({"x": rule}, {}, 0, 0) | {"nothing": None}
    if not wrappers:
        assert (name_of(made["x"].dtype), made["x"].shape) == (dtype, shape)
    stream = memoryview(b"".join(wire.encode({"op": "é"}, made) + wire.encode({"op": "next"})))

    def read_into(buffer):
        nonlocal stream
        size = min(piece, len(buffer), len(stream))
        buffer[:size], stream = stream[:size], stream[size:]
        return size

    inbox = wire.Inbox(read_into)
    (header, raw), second = wire.decode(inbox.receive()), wire.decode(inbox.receive())
    assert second == ({"op": "next"}, {})
    _, back = wire.decode(memoryview(b"".join(wire.encode({}, raw))), from_bits)
    assert header == {"op": "é"} and not compare(back, made, {}, {}).wrong


def test_tensors_are_freed_without_waiting_for_the_collector():
    sent = np.ones(1 << 16)
    gc.disable()
    try:
        received = np.frombuffer(b"".join(wire.encode({}, {"x": [sent]})), np.uint8)
        wire.decode(received.data)
        alive = [weakref.ref(sent), weakref.ref(received)]
        del sent, received
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()
