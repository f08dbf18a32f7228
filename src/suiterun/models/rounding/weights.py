"""Moves a model's large tensors out of its graph and its small ones in, so that copies of the graph are cheap."""

import math
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from suiterun.backends.weights import all_tensors, embed, external_blocks, external_place
from suiterun.models.rounding.traits import FLOAT_BITS, SMALL, WHOLE, is_whole

_ALIGNMENT = 4096


def keep_weights_outside(model: onnx.ModelProto, folder: Path) -> None:
    """In place. The folder already holds the files of the weights that were external."""
    with open(folder / f"{folder.name}.weights", "xb") as stream:
        for tensor in all_tensors(model):
            if math.prod(tensor.dims) <= SMALL:
                embed(tensor, str(folder))
            elif tensor.data_type != onnx.TensorProto.STRING:
                _move_out(tensor, stream)
                tensor.doc_string = WHOLE if _holds_whole_floats(tensor, folder) else ""


def _move_out(tensor: onnx.TensorProto, stream: BinaryIO) -> None:
    if external_place(tensor):
        return
    if not tensor.HasField("raw_data"):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    offset = stream.seek(-stream.tell() % _ALIGNMENT, os.SEEK_CUR)
    length = stream.write(tensor.raw_data)
    stream.flush()
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", os.path.basename(stream.name)), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _holds_whole_floats(tensor: onnx.TensorProto, folder: Path) -> bool:
    """As a causal mask does. Real weights show in their first block that they do not."""
    if tensor.data_type not in FLOAT_BITS:
        return False
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return all(is_whole(np.frombuffer(block, dtype)) for block in external_blocks(tensor, str(folder)))
