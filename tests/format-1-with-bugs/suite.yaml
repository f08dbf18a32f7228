version: 1
models:
  recorded: {path: dense.onnxtxt, data: recorded, dims: {batch: [1, 2]}, benchmark: {runs: 5, max_slowdown: 100}}
  altered: {path: altered.onnxtxt, reference: {path: dense.onnxtxt}, dims: {batch: [1, 2]}}
  known: {path: altered.onnxtxt, reference: {path: dense.onnxtxt}}
  sampled: {path: altered.onnxtxt, previous: dense.onnxtxt, samples: {file: rows.npy, batch: 2}}
  stepped: {path: recurrent.onnxtxt, steps: {count: 3, carry: {next_state: last_state}}, tolerance: measured}
  wide: {path: dense.onnxtxt, dims: {batch: 2}, values: [wide], tolerance: measured}
known_failures:
  - {match: "known::*", op: MatMul, cause: mismatch, reason: one weight differs}
