# yaml-language-server: $schema=../schemas/suite.schema.json
# Looks for bugs in runtimes, with random models. `--seed N` gives other ones. docs/bugs.md explains it.
version: 1

targets:
  cpu: {}
  migraphx-ref: {optional: true}
  webgpu: {optional: true}

models:
  hunt:
    path: random://1000
    timeout: 30s
    memory: 2GiB

known_failures:
  # What a runtime says that it cannot do misleads nobody. The hunt is for wrong answers and crashes.
  - {match: "hunt/*::migraphx-ref::*", cause: [unsupported, load, run], strict: false, reason: refused with an error}
  - {match: "hunt/*::webgpu::*", cause: [unsupported, load, run, fallback], strict: false, reason: refused or left to the CPU}
