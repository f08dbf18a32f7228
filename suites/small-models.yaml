# yaml-language-server: $schema=../schemas/suite.schema.json
# The models that smoke.yaml and nightly.yaml share. onnx's own evaluator judges them, because it has no
# kernel in common with any target.
x-small: &small
  reference: onnx-reference
  tags: [small]

models:
  convolution:
    <<: *small
    path: models/convolution.onnxtxt
    dims: {batch: {min: 1, max: 8, opt: 4}}
  attention:
    <<: *small
    path: models/attention.onnxtxt
    dims: {batch: [1, 3], tokens: {min: 1, max: 33}}
  lstm:
    <<: *small
    path: models/lstm.onnxtxt
    dims: {steps: [1, 9], batch: [1, 4]}
  control-flow:
    <<: *small
    path: models/control-flow.onnxtxt
    dims: {batch: [1, 5]}
