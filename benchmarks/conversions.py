"""Conversions: with only `path`, `previous` and `dims`, good files must be green, and faulty ones red."""

import shutil
from collections import Counter

import numpy as np
from exported import CONVERTERS, DIMS, EXPORTS, converted, kinds_of, save
from measuring import jobs_in, measure, run_chosen, suite, verdict
from onnx import numpy_helper
from surgery import Surgery, mask_ignored

MODELS = ("classifier", "reranker", "resnet", "smollm2")
NARROW = ("fp16", "int8", "int4", "qdq", "qoperator")


def _jobs(folder, name, path, *flags):
    command = suite(folder, name, path=str(path), previous=str(EXPORTS / name / "model.onnx"), dims=DIMS[name])
    measure([*command, *flags], statuses=(0, 1))
    shutil.rmtree(folder / "cache")
    return {job["case"]: job for job in jobs_in(folder / name)}


def good(folder):
    red = 0
    for name in MODELS:
        for kind in kinds_of(name, NARROW):
            jobs = _jobs(folder, name, converted(name, kind))
            others = [f"{case}: {job['message']}" for case, job in jobs.items() if job["status"] != "passed"]
            red += bool(others)
            losses = {own["name"]: f"{own['value']:.3g}" for job in jobs.values() for own in job.get("loss", ())}
            used = f"{jobs['conversion'].get('rounding') or 0:.2f} of the allowance"
            print(
                f"  {name} {kind}: undone in {jobs['conversion']['seconds']:.0f} s, {used}", losses, *others, flush=True
            )
    return [verdict("good files that are red", red, most=0)]


def _constant(s, name):
    """Returns the tensor behind a name, and how to replace its values."""
    nodes = {node.output[0]: node.attribute[0].t for node in s.graph.node if node.op_type == "Constant"}
    tensor = (nodes | {tensor.name: tensor for tensor in s.graph.initializer})[name]
    values = numpy_helper.to_array(tensor, str(s.folder))
    return values, lambda new: tensor.CopyFrom(numpy_helper.from_array(new.astype(values.dtype), tensor.name))


def segments_swapped(s):
    s.reroute("token_type_ids", lambda types: s.node("Sub", 1, types))


def positions_off_by_one(s):
    [lookup] = [node for node in s.graph.node if node.op_type == "Gather" and "position_embeddings" in node.input[0]]
    lookup.input[1] = s.node("Add", lookup.input[1], 1)


def wrong_epsilon(s):
    for item in [item for node in s.graph.node for item in node.attribute if item.name == "epsilon"]:
        item.f = 1e-5


def norm_dropped(s):
    node = s.nth("LayerNormalization", 5)
    node.op_type = "Identity"
    del node.input[1:], node.attribute[:]


def labels_swapped(s):
    s.tail(
        lambda logits: s.node(
            "Gather", logits, [1, 0, *range(2, s.graph.output[0].type.tensor_type.shape.dim[1].dim_value)], axis=1
        )
    )


def pool_padded_wrongly(s):
    [pads] = [item for item in s.nth("MaxPool", 0).attribute if item.name == "pads"]
    pads.ints[:] = [0, 0, 2, 2]


def rotary_base(s):
    """The angles are the positions times powers of the base, and a power of those changes it."""
    for node in [node for node in s.graph.node if node.op_type in ("Sin", "Cos")]:
        factors = 10 ** (np.arange(32) / 32)  # From 100,000 to 10,000.
        node.input[0] = s.node("Mul", node.input[0], s.node("CastLike", np.tile(factors, 2), node.input[0]))


def one_scale_doubled(s):
    read = {name for node in s.graph.node for name in node.input}
    scales = [own.name for own in s.graph.initializer if own.name.endswith(("_scale", "_scales")) and own.name in read]
    scales = [name for name in scales if "onnx::" in name]
    values, replace = _constant(s, scales[len(scales) // 2])
    replace(values * 2)


#: For each fault, the models in which it is planted before the conversion, and those in which it is planted after.
FAULTS = {
    mask_ignored: (["reranker"], []),
    segments_swapped: ([], ["reranker"]),
    positions_off_by_one: (["reranker"], []),
    wrong_epsilon: (["reranker"], ["classifier"]),
    norm_dropped: ([], ["classifier"]),
    labels_swapped: ([], ["classifier", "resnet"]),
    pool_padded_wrongly: ([], ["resnet"]),
    rotary_base: ([], ["smollm2"]),
    one_scale_doubled: ([], ["reranker", "resnet"]),
}


def _faulty(fault, name, kind, is_before):
    path = EXPORTS / name / "faulty.onnx"
    fault(surgery := Surgery(converted(name, "fp32" if is_before else kind)))
    surgery.save(path)
    if is_before:
        save(CONVERTERS[kind](path, path.with_name("faulty-narrow.onnx")), path)
    return path


def planted(folder):
    caught = Counter()
    for fault, (before, after) in FAULTS.items():
        for name in before + after:
            for kind in kinds_of(name, NARROW[fault is one_scale_doubled :]):
                job = _jobs(folder, name, _faulty(fault, name, kind, name in before), "-k", "*::conversion")[
                    "conversion"
                ]
                caught[job["cause"] == "conversion"] += 1
                print(
                    f"  {fault.__name__}, {name} {kind}: {job['cause']}: {job['message'].splitlines()[0]}", flush=True
                )
                for file in (EXPORTS / name).glob("faulty*"):
                    file.unlink()
    print(f"  {caught[True]} of {caught.total()} are red")
    return [verdict("the share of planted faults that are red", caught[True] / caught.total(), least=0.95)]


run_chosen(good, planted)
