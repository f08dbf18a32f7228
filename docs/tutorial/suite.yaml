targets:
  cpu: {}
models:
  scorer:
    path: exported.onnxtxt
    reference: {path: released.onnxtxt}
    dims: {batch: {min: 1, max: 8}}
known_failures: known.yaml
