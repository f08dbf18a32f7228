"""OpenVINO, through its own ONNX reader."""
