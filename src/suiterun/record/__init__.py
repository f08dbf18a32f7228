"""`suiterun record`: stores the reference's inputs and outputs in the layout of ONNX's test folders."""
