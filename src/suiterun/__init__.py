"""A regression runner for ONNX models. Workers import this file too, so it imports nothing."""

__version__ = "0.2.0"
