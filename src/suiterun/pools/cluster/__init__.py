"""Runs the same tasks on a Ray cluster. Only `--ray` imports this."""
