"""Small, valid, random ONNX graphs, each with one right answer, for finding bugs in runtimes.

Start at `source`. `builder` grows a graph as plain data, and each family of operators has a module.
Only `export` imports onnx.
"""
