"""Turns a suite's `path` into model files. Each kind of path has a file here, and `finding` chooses."""
