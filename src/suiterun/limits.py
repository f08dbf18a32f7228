"""What suiterun refuses, so that a slip in a suite cannot exhaust the machine. docs/suite.md lists these."""

SUITE_BYTES = 4 << 20
NESTING = 32
EXPANDED_VALUES = 1_000_000
EXPRESSION_CHARACTERS = 500
LINE_CHARACTERS = 1_000_000
JOBS = 2_000_000
RANDOM_MODELS = 100_000
INPUT_BYTES = 4 << 30
ARCHIVE_BYTES = 256 << 30
