# The bugs that suites/hunt.yaml finds with its own seed: from `accept --by-bug`, with each reason written out.

- {match: "*::cpu::*", op: [Relu, Clip], together: true, when: {min: "*", type: [float64, int32]}, cause: load, versions: "1.32",
   reason: "the fusion of Relu and Clip throws on a bound of these types, and the model does not load"}
- {match: "*::cpu::*", op: [DequantizeLinear, MatMul], together: true, when: {x_zero_point: "*", type: uint8}, cause: unsupported, versions: "1.32",
   reason: "scales along axis 0 are fused into a MatMulIntegerToFloat, which cannot take them"}

- {match: "*::webgpu::*", op: Conv, when: {pads: "*"}, cause: mismatch, versions: "1.32",
   reason: "wrong where the kernel is as large as the image, and only the end is padded"}
- {match: "*::webgpu::*", op: Gemm, when: {C: "*"}, cause: crash, versions: "1.32", reason: "a scalar C aborts the process"}
- {match: "*::webgpu::*", op: Slice, when: {steps: "*"}, cause: mismatch, versions: "1.32", reason: "wrong elements with a negative step"}

- {match: "*::migraphx-ref::*", op: Cast, when: {to: 9}, cause: mismatch, versions: "2.14", reason: "a fraction becomes false, where only 0 may"}
- {match: "*::migraphx-ref::*", op: ConvTranspose, when: {output_padding: "*"}, cause: mismatch, versions: "2.14",
   reason: "the added edge is filled with 0, where the input reaches it"}
- {match: "*::migraphx-ref::*", op: GatherElements, cause: mismatch, versions: "2.14", reason: "negative indices take the wrong elements"}
- {match: "*::migraphx-ref::*", op: GridSample, when: {mode: [bicubic, cubic], padding_mode: border}, cause: mismatch, versions: "2.14",
   reason: "locations near the edge are moved to it, though they are within bounds"}
- {match: "*::migraphx-ref::*", op: LRN, cause: mismatch, versions: "2.14", reason: "wrong values"}
- {match: "*::migraphx-ref::*", op: MatMulInteger, cause: mismatch, versions: "2.14", reason: "wrong products of uint8 and int8"}
- {match: "*::migraphx-ref::*", op: Pad, cause: crash, versions: "2.14", reason: "a negative pad aborts the process"}
- {match: "*::migraphx-ref::*", op: [Pad, Conv], together: true, when: {constant_value: "*"}, cause: mismatch, versions: "2.14",
   reason: "the Pad is folded into the Conv, which pads with 0 in place of its value"}
- {match: "*::migraphx-ref::*", op: [Pad, Conv], together: true, cause: mismatch, versions: "2.14",
   reason: "the Pad is folded into the Conv, and its cropping of the batch is lost"}
- {match: "*::migraphx-ref::*", op: [Pad, MaxPool], together: true, cause: mismatch, versions: "2.14",
   reason: "the Pad is folded into the pool, so its zeros never count as the maximum"}
- {match: "*::migraphx-ref::*", op: ScatterND, cause: [crash, mismatch], versions: "2.14",
   reason: "negative indices write to the wrong place, or abort the process"}
- {match: "*::migraphx-ref::*", op: TopK, cause: mismatch, versions: "2.14", reason: "the same inputs give now right and now wrong answers"}
- {match: "*::migraphx-ref::*", op: Unsqueeze, cause: mismatch, versions: "2.14", reason: "a scalar gains one axis, however many are asked for"}
