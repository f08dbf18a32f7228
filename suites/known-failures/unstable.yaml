# Written by hand: cases whose result depends on the machine or on chance, so that a pass is fine too.
- {match: "node/test_strnormalizer_*", cause: [load, fallback], strict: false, reason: needs the locale en_US.UTF-8}
- {match: "node/test_reduce_*_negative_axes_keep*::migraphx-ref::*", cause: [crash, mismatch, run], strict: false, reason: "damages the heap, which does not always kill the worker"}
