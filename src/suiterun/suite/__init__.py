"""Reads suite files: YAML in, checked settings out, each with the place that it came from."""
