"""The history of runs: what is kept of each night, and what has changed since the earlier ones."""
