# The bugs that suites/hunt.yaml finds with its own seed: from `accept --by-bug`, with each reason written out.

- {match: "*::cpu::*", op: [Relu, Clip], together: true, when: {min: "*", type: [float64, int32, int8]}, cause: load, versions: "1.32",
   reason: "the fusion of Relu and Clip throws on a bound of these types, and the model does not load"}
- {match: "*::cpu::*", op: [Where, Slice], together: true, cause: mismatch, versions: "1.32",
   reason: "EliminateSlice drops a Slice that runs to the end, though it has a step"}

- {match: "*::webgpu::*", op: ConvTranspose, when: {group: "*"}, cause: mismatch, versions: "1.32", reason: "wrong values with groups"}
- {match: "*::webgpu::*", op: Gemm, when: {C: "*"}, cause: crash, versions: "1.32", reason: "a scalar C aborts the process"}
- {match: "*::webgpu::*", op: If, cause: mismatch, versions: "1.32", reason: "the other branch gives zeros in a later run"}
- {match: "*::webgpu::*", op: [MatMul, If], together: true, cause: mismatch, versions: "1.32", reason: "a branch gives zeros for a computed value"}
- {match: "*::webgpu::*", op: [Transpose, If], together: true, cause: mismatch, versions: "1.32", reason: "a branch gives zeros for a computed value"}
- {match: "*::webgpu::*", op: Slice, when: {steps: "*"}, cause: mismatch, versions: "1.32", reason: "wrong elements with a negative step"}
- {match: "*::webgpu::*", op: [Where, Slice], together: true, cause: mismatch, versions: "1.32",
   reason: "EliminateSlice drops a Slice that runs to the end, though it has a step"}

- {match: "*::migraphx-ref::*", op: [Cast, CastLike], cause: mismatch, versions: "2.14",
   reason: "a cast to bool keeps the number as a byte, so a fraction is false and 9 stays 9"}
- {match: "*::migraphx-ref::*", op: Conv, cause: mismatch, versions: "2.14", reason: "an empty batch gives a wrong shape"}
- {match: "*::migraphx-ref::*", op: ConvInteger, cause: mismatch, versions: "2.14", reason: "wrong products of uint8"}
- {match: "*::migraphx-ref::*", op: ConvTranspose, when: {output_padding: "*"}, cause: mismatch, versions: "2.14",
   reason: "the added edge is filled with 0, where the input reaches it"}
- {match: "*::migraphx-ref::*", op: GatherElements, cause: mismatch, versions: "2.14", reason: "negative indices take the wrong elements"}
- {match: "*::migraphx-ref::*", op: [Transpose, If], together: true, cause: crash, versions: "2.14",
   reason: "a branch that reads a transposed value aborts the compile"}
- {match: "*::migraphx-ref::*", op: [Transpose, Softmax, Pad, If], together: true, cause: crash, versions: "2.14",
   reason: "a branch that reads a transposed value aborts the compile"}
- {match: "*::migraphx-ref::*", op: LRN, cause: mismatch, versions: "2.14", reason: "wrong values"}
- {match: "*::migraphx-ref::*", op: Pad, cause: crash, versions: "2.14", reason: "a negative pad kills the process"}
- {match: "*::migraphx-ref::*", op: [Pad, Conv], together: true, cause: mismatch, versions: "2.14",
   reason: "the Pad is folded into the Conv, which loses its value, or mixes it up with the Conv's own padding"}
- {match: "*::migraphx-ref::*", op: [Pad, MaxPool], together: true, cause: mismatch, versions: "2.14",
   reason: "the Pad is folded into the pool, so its zeros never count as the maximum"}
- {match: "*::migraphx-ref::*", op: Resize, when: {mode: linear}, cause: crash, versions: "2.14", reason: "an empty batch divides by zero"}
- {match: "*::migraphx-ref::*", op: [Transpose, Concat, Sinh, Resize], together: true, cause: mismatch, versions: "2.14",
   reason: "a transposed value is resized in the wrong order"}
- {match: "*::migraphx-ref::*", op: ScatterND, cause: [crash, mismatch], versions: "2.14",
   reason: "negative indices write to the wrong place, or abort the process"}
- {match: "*::migraphx-ref::*", op: Slice, cause: crash, versions: "2.14", reason: "an empty input aborts the process"}
- {match: "*::migraphx-ref::*", op: TopK, cause: mismatch, versions: "2.14", reason: "the same inputs give now right and now wrong answers"}

- {match: "*::openvino-cpu::*", op: "*", when: {type: float64}, cause: mismatch, versions: "2026.5", reason: "float64 is computed in 32 bits"}
- {match: "*::openvino-cpu::*", op: BitShift, cause: mismatch, versions: "2026.5", reason: "wrong values with dynamic shapes"}
- {match: "*::openvino-cpu::*", op: Conv, when: {strides: "*"}, cause: mismatch, versions: "2026.5",
   reason: "wrong values where the stride is as wide as the image"}
- {match: "*::openvino-cpu::*", op: [Conv, Add], together: true, cause: mismatch, versions: "2026.5", reason: "wrong values with dynamic shapes"}
- {match: "*::openvino-cpu::*", op: GatherElements, when: {axis: "*"}, cause: mismatch, versions: "2026.5",
   reason: "the result has the data's shape, where the indices are shorter"}
- {match: "*::openvino-cpu::*", op: HardSigmoid, when: {beta: "*"}, cause: mismatch, versions: "2026.5", reason: "wrong values with a beta of 0"}
- {match: "*::openvino-cpu::*", op: [If, Concat, Split], together: true, cause: mismatch, versions: "2026.5",
   reason: "parts are zeros with dynamic shapes"}
- {match: "*::openvino-cpu::*", op: [ReduceSum, Div], together: true, cause: mismatch, versions: "2026.5",
   reason: "the divisor is laid along the wrong axis"}
- {match: "*::openvino-cpu::*", op: Resize, when: {exclude_outside: 1}, cause: mismatch, versions: "2026.5", reason: "wrong values at the edges"}
