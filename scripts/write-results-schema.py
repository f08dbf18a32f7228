"""Prints schemas/results.schema.json, which follows from the types in suiterun.results.records."""

import json

import msgspec

from suiterun.results.records import Run

print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Run)}, indent=2))
