"""Small, valid, random ONNX graphs, each with one right answer, for finding bugs in runtimes.

`growing` makes a plain description from the operators in `catalogue`. Only `export` imports onnx.
"""
