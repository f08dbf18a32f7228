# yaml-language-server: $schema=../schemas/suite.schema.json
# ONNX's own operator cases, each at its own tolerance. docs/data.md has the counts, the versions that the
# lists were made with, and how to make them again.
version: 1

targets:
  cpu: {}
  migraphx-ref: {optional: true}
  webgpu: {optional: true}
  openvino-cpu: {optional: true}
  rtx-compile: {product: rtx, compile_only: true, optional: true}

models:
  node: {path: "onnx://node", min_models: 2000, timeout: 1m, load_timeout: 5m}

known_failures:
  - known-failures/unstable.yaml
  - known-failures/cpu.yaml
  - known-failures/migraphx-ref.yaml
  - known-failures/webgpu.yaml
  - known-failures/openvino-cpu.yaml
  - known-failures/rtx-compile.yaml
