# yaml-language-server: $schema=../schemas/suite.schema.json
# Real models on every target that starts. An agent that must have one says so: `--require cuda`.
version: 1
include: [small-models.yaml]

targets:
  cpu: {}
  cuda: {optional: true}
  tensorrt: {optional: true}
  trt: {optional: true}
  trt-rtx: {optional: true}
  rtx-compile: {product: rtx, compile_only: true, optional: true}   # It needs no GPU.
  ort-migraphx: {optional: true}
  migraphx-gpu: {optional: true}
  migraphx-ref: {optional: true}
  webgpu: {optional: true}
  openvino-cpu: {optional: true}
  openvino-gpu: {optional: true}

x-minilm: &minilm hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
# These two may be computing on the CPU, at a hundredth of ONNX Runtime's speed.
x-small-shapes: &small-shapes {dims: {batch_size: [1, 2], sequence_length: 3}}

defaults:
  values: [wide, special]

models:
  minilm:
    path: *minilm
    tags: [hub]
    dims: &text
      batch_size: {min: 1, max: 8, opt: 4}
      sequence_length: {min: 1, max: 128, opt: 17}
    overrides: {migraphx-ref: *small-shapes, webgpu: *small-shapes}

  minilm-int8:
    path: &minilm-int8 hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx
    tags: [hub]
    targets: [cpu, rtx-compile]   # its integer products have no kernel in most GPU providers
    reference: {path: *minilm}
    dims: *text
    # With one token, int8's steps explain too much for `measured` to prove anything against fp32.
    # Over these shapes the worst token has cosine 0.72, and the worst output 13.0 dB.
    tolerance: {cosine: 0.6, snr_db: 10, mask: attention_mask}

  minilm-int8-itself:
    path: *minilm-int8
    tags: [hub]
    targets: [cpu]
    dims: *text

  piper:
    path: hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    tags: [hub]
    targets: [cpu, cuda, rtx-compile]   # the output's length depends on the values, which compilers cannot plan for
    dims: {batch_size: 1, phonemes: [5, 24, 61]}
    inputs:
      input_lengths: {fill: phonemes}
      scales: {value: [0, 1, 0]}   # no noise, so that it repeats

known_failures:
  - {match: "control-flow::*rtx*::*", cause: load, reason: TensorRT-RTX has an internal error where a Loop reads the result of an If}
  - {match: "minilm-int8::rtx-compile::*", cause: unsupported, reason: TensorRT-RTX takes no uint8 with a zero point}
  - {match: "piper::rtx-compile::*", cause: unsupported, reason: TensorRT-RTX has no NonZero}
