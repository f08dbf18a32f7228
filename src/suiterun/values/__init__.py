"""Makes inputs and judges outputs. Nothing here knows of suites, workers or files of results."""
