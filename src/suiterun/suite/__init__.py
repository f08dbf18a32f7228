"""Reads suite files: YAML in, frozen and typed settings out, each with the place that it came from."""
