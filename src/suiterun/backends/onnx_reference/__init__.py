"""The onnx package's own evaluator. It is slow, and shares no kernel with any runtime."""
