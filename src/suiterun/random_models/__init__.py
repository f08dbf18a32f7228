"""Small, valid, random ONNX graphs, each with one right answer, for finding bugs in runtimes.

`builder` grows a plain description from the operators in `operators`. Only `export` imports onnx.
"""
