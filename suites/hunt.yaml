# yaml-language-server: $schema=../schemas/suite.schema.json
# Looks for bugs in runtimes, with random models. `--seed N` gives other ones. docs/bugs.md explains it.
version: 1

targets:
  cpu: {}
  migraphx-ref: {optional: true}
  webgpu: {optional: true}
  openvino-cpu: {optional: true}
  rtx-compile: {product: rtx, compile_only: true, optional: true}

models:
  hunt:
    path: random://1000
    timeout: 30s
    memory: 2GiB
    overrides:
      # Its TopK is wrong so seldom in some models that no proof would see it. Such a job passes as flaky.
      migraphx-ref: {retries: 2, retry_on: [mismatch]}

known_failures:
  - known-failures/hunt.yaml
  # What a runtime says that it cannot do misleads nobody. The hunt is for wrong answers and crashes.
  - {match: "hunt/*::migraphx-ref::*", cause: [unsupported, load, run], strict: false, reason: refused with an error}
  - {match: "hunt/*::openvino-cpu::*", cause: [unsupported, load, run], strict: false, reason: refused with an error}
  - {match: "hunt/*::rtx-compile::*", cause: [unsupported, load], strict: false, reason: refused with an error}
  - {match: "hunt/*::webgpu::*", cause: [unsupported, load, run, fallback], strict: false, reason: refused or left to the CPU}
