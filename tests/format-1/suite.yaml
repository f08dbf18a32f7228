version: 1
models:
  recorded: {path: dense.onnxtxt, data: recorded, benchmark: {runs: 5}}
  altered: {path: altered.onnxtxt, reference: {path: dense.onnxtxt}}
  known: {path: altered.onnxtxt, reference: {path: dense.onnxtxt}}
known_failures:
  - {match: "known::*", cause: mismatch, reason: one weight differs}
