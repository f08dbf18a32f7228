"""AMD's MIGraphX, without ONNX Runtime."""
