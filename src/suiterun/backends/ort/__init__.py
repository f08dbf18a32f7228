"""ONNX Runtime, with each of its providers."""
