"""Small models for the tests of measured tolerances, and copies of them that are right in another way, or wrong."""

import numpy as np
import onnx
from support import parse

WIDTH = 48


def with_arrays(graph, opset=17, **arrays):
    model = parse(graph, opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in arrays.items())
    return model


def matrix(seed, rows=WIDTH, columns=WIDTH):
    return (np.random.default_rng(seed).normal(size=(rows, columns)) / rows**0.5).astype(np.float32)


def layers(count=4, start="h0 = Identity (x)", epsilon=1e-5, **changes):
    """Each change is a function of the array of that name."""
    arrays = {"gain": np.linspace(0.5, 1.5, WIDTH, dtype=np.float32)}
    nodes = [start]
    for n in range(count):
        arrays |= {f"w{n}": matrix(n), f"b{n}": matrix(50 + n, 1)[0]}
        nodes += [f"[dense{n}] p{n} = MatMul (h{n}, w{n})", f"[bias{n}] s{n} = Add (p{n}, b{n})"]
        nodes += [f"[squash{n}] h{n + 1} = Tanh (s{n})"]
    nodes += [f"[norm] y = LayerNormalization <epsilon = {epsilon:f}> (h{count}, gain)"]
    arrays |= {name: change(arrays[name]).astype(np.float32) for name, change in changes.items()}
    return with_arrays(f"g (float[8, {WIDTH}] x) => (float[8, {WIDTH}] y) {{ {' '.join(nodes)} }}", **arrays)


def before_one_cast(gain=1.0):
    graph = """g (float[8, 48] x) => (float[8, 48] y) {
        p = MatMul (x, w) half = Cast <to = 10> (p) y = Cast <to = 1> (half)
    }"""
    return with_arrays(graph, w=matrix(0) * np.float32(gain))


def after_a_sum(output, last, reordered=False, gain=1.0):
    """`s` is the same sum of three products, added up in one of two orders."""
    terms = "ab = Add (a, b) s = Add (ab, c)" if reordered else "bc = Add (b, c) s = Add (a, bc)"
    graph = f"""g (float[512, 256] x) => ({output}) {{
        a = Mul (x, big) b = Mul (x, small) c = Add (shift, x) {terms} {last}
    }}"""
    scalars = {"big": 3001.7 * gain, "small": 17.3, "shift": 1e5 + 0.37}
    return with_arrays(graph, **{name: np.array(value, np.float32) for name, value in scalars.items()})


def nearly_tied(reordered=False, bias=0.0):
    """An ArgMax over values that share a large offset, so that rounding decides many rows."""
    terms = "t = Add (x, z) s = Add (t, offset)" if reordered else "t = Add (x, offset) s = Add (t, z)"
    graph = f"""g (float[2048, 8] x, float[2048, 8] z) => (int64[2048] y) {{
        {terms} u = Add (s, lean) y = ArgMax <axis = 1, keepdims = 0> (u)
    }}"""
    lean = np.array([bias, *[0] * 7], np.float32)
    return with_arrays(graph, offset=np.array(20000.5, np.float32), lean=lean)


def quantized(reordered=False, scale=1.0, zero_point=0):
    """A deep int8 network that amplifies each flipped step. The faults are in its fourth layer's weights."""
    arrays = {"step": np.array(0.008, np.float32), "zero": np.array(0, np.int8)}
    # The sum is rounded more finely with the smaller offset, which flips a few steps on any processor.
    arrays["offset"] = np.array(100.3 if reordered else 1200.3, np.float32)
    nodes = ["far = Add (x, offset) h0 = Sub (far, offset)"]
    for n in range(10):
        arrays[f"w{n}"] = np.rint(matrix(n) * 200).clip(-120, 120).astype(np.int8)
        arrays[f"scale{n}"] = np.array(0.016 * (scale if n == 3 else 1), np.float32)
        arrays[f"zero{n}"] = np.array(zero_point if n == 3 else 0, np.int8)
        nodes += [f"q{n} = QuantizeLinear (h{n}, step, zero) d{n} = DequantizeLinear (q{n}, step, zero)"]
        nodes += [
            f"[weights{n}] f{n} = DequantizeLinear (w{n}, scale{n}, zero{n}) p{n} = MatMul (d{n}, f{n}) h{n + 1} = Tanh (p{n})"
        ]
    return with_arrays(f"g (float[32, {WIDTH}] x) => (float[32, {WIDTH}] h10) {{ {' '.join(nodes)} }}", **arrays)


def looping(gain=0.9):
    graph = f"""g (float[4, 16] x) => (float[4, 16] y) <int64 turns = {{5}}, bool go = {{1}}> {{
        y = Loop (turns, go, x) <body = turn (int64 i, bool on, float[4, 16] a) => (bool again, float[4, 16] b) {{
            again = Identity (on)
            gain = Constant <value = float {{{gain}}}> ()
            p = MatMul (a, w) q = Mul (p, gain) b = Sin (q)
        }}>
    }}"""
    return with_arrays(graph, w=matrix(1, 16, 16))


def with_function(gain=0.9):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
        g (float[4, 16] x) => (float[4, 16] y) {{ h = own.layer (x, w) y = own.layer (h, w) }}
        <domain: "own", opset_import: ["" : 17]>
        layer (a, m) => (b) {{ gain = Constant <value = float {{{gain}}}> () p = MatMul (a, m) q = Mul (p, gain) b = Sin (q) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix(1, 16, 16), "w"))
    return model


def masked(gain=1.0):
    """A mask of the least float, which hides one row wholly, and a whole number that a Cast must keep."""
    graph = """g (float[4, 16] x) => (float[4, 16] y) <float three = {3}, int64[1] axis = {0}> {
        p = MatMul (x, w) hidden = Add (p, mask) shares = Softmax (hidden) turned = Transpose (shares)
        mixed = MatMul (turned, x) back = MatMul (x, mixed)
        rows = Cast <to = 7> (three) last = Gather (back, rows) y = Add (back, last)
    }"""
    mask = np.where(np.arange(16) >= np.array([[16], [9], [3], [0]]), np.finfo(np.float32).min, 0).astype(np.float32)
    return with_arrays(graph, w=matrix(1, 16, 16) * np.float32(gain), mask=mask)


def with_stored_mask(gain=1.0):
    """As GPT-2 was exported: a large table of ones and zeros, whose complement is scaled to a penalty."""
    graph = """g (float[80, 80] x) => (float[80, 80] y) <float one = {1}, float far = {10000}> {
        p = MatMul (x, w) kept = Mul (p, mask) gaps = Sub (one, mask) penalty = Mul (gaps, far)
        scores = Sub (kept, penalty) y = Softmax (scores)
    }"""
    return with_arrays(graph, w=matrix(1, 80, 80) * np.float32(gain), mask=np.tri(80, dtype=np.float32))


def old_layer(gain=1.0):
    graph = (
        "g (float[4, 80] x) => (float[4, 80] y) { p = MatMul (x, w) c = Clip <min = -0.5, max = 0.5> (p) y = Exp (c) }"
    )
    return with_arrays(graph, opset=7, w=matrix(1, 80, 80) * np.float32(gain))


def top_of_ties(backwards=False):
    """Backwards, it takes the last of equal entries."""
    top = """flipped = Gather <axis = 1> (steps, order) v, from_end = TopK (flipped, k) i = Sub (last, from_end)"""
    graph = f"""g (float[8, 16] x) => (float[8, 4] v, int64[8, 4] i) <int64[1] k = {{4}}, int64 last = {{15}}> {{
        steps = Sign (x) {top if backwards else "v, i = TopK (steps, k)"}
    }}"""
    return with_arrays(graph, order=np.arange(16)[::-1])


def cancelling(offset=1e7, shift=0):
    """Rounding is as large as what is left."""
    graph = "g (float[64] x) => (float[64] y) { far = Add (x, offset) y = Sub (far, back) }"
    return with_arrays(graph, offset=np.array(offset, np.float32), back=np.array(offset - shift, np.float32))


HALF_INSIDE = """g (float[4, 64] x, float[64, 64] w) => (float[4, 64] y) {
    a = Cast <to = 10> (x) b = Cast <to = 10> (w)
    p = MatMul (a, b) q = MatMul (p, b) r = MatMul (q, b) y = Cast <to = 1> (r)
}"""
UNSORTED = """g (float[4, 32] x) => (float[4, 8] values, int64[4, 8] indices) <int64[1] k = {8}> {
    values, indices = TopK <sorted = 0> (x, k)
}"""
ONE_CAST = "half = Cast <to = 10> (x) h0 = Cast <to = 1> (half)"
