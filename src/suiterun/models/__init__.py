"""ONNX files: where they come from, what is in them, and the data stored beside them."""
