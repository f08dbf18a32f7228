# `accept` does not write this file. Its cases' results depend on the machine or on chance, so a pass is fine too.
- {match: "node/test_strnormalizer_*::test_data*", cause: [load, fallback], strict: false, reason: needs the locale en_US.UTF-8}
- {match: "node/test_reduce_*_negative_axes_keep*::migraphx-ref::*", cause: [crash, mismatch, run], strict: false, reason: "damages the heap, which does not always kill the worker"}
- {match: "node/test_geglu_*expanded::openvino-cpu::*", cause: mismatch, strict: false, reason: "just past the tolerance with AVX-512, and within it with AVX2"}
- {match: "node/test_attention_4d_causal_padded_kv_bf16*::openvino-cpu::*", cause: mismatch, strict: false, reason: "wrong in some runs and right in others"}
- {match: "node/test_constant_pad_negative_pads::openvino-cpu::*", cause: crash, strict: false, reason: "damages the heap, which does not always kill the worker"}
- {match: "node/test_bernoulli*_expanded::*::test_data*", cause: reference, strict: false, reason: "a random operator decides y, and ONNX fixes no generator"}
