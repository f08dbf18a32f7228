"""Compares outputs with expected ones. Nothing here knows of suites, workers or reports."""
