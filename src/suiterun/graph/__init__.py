"""Reads and cuts ONNX graphs. `nodes` and `operators` are the toolkit for anything that looks at a node."""
