"""Finds the files that a suite's `path` stands for: the models, and the data that is stored beside them."""
