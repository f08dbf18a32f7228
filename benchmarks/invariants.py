"""Invariants: healthy exports must be green, and exports with a planted fault red, with no reference to go by."""

import shutil
from collections import Counter

import onnx
from exported import DECODERS, DIMS, converted, kinds_of
from measuring import HERE, SUITERUN, every_round, jobs_in, measure, ratio, run_chosen, suite, verdict
from surgery import Surgery, mask_ignored

STEPS = {"steps": 6, "dims": {"batch_size": 2, "sequence_length": 6}}


def mask_ignored_in_one_layer(s):
    node = s.mask_term(-2)
    node.op_type = "Identity"
    del node.input[1]


def mask_one_too_long(s):
    s.reroute("attention_mask", lambda mask: s.node("Slice", s.node("Pad", mask, [0, 1, 0, 0], 1), [0], [-1], [1]))


def mask_of_the_first_row(s):
    s.reroute("attention_mask", lambda mask: s.node("Expand", s.node("Slice", mask, [0], [1]), s.node("Shape", mask)))


def mean_over_padding(s):
    s.tail(lambda states: s.node("ReduceMean", states, [1], keepdims=0), ["batch_size", 768])


def sum_over_the_padded_length(s):
    def pooled(states):
        weights = s.node("Unsqueeze", s.node("Cast", "attention_mask", to=onnx.TensorProto.FLOAT), [2])
        return s.node("ReduceMean", s.node("Mul", states, weights), [1], keepdims=0)

    s.tail(pooled, ["batch_size", 768])


def softmax_over_the_batch(s):
    s.tail(lambda logits: s.node("Softmax", logits, axis=0))


def batch_folded(s):
    s.tail(lambda logits: s.node("Reshape", logits, [1, -1, 9]))


def batch_squeezed(s):
    s.tail(lambda logits: s.node("Squeeze", logits))


def reshaped_for_transposed(s):
    def mixed(ids):
        return s.node("Reshape", s.node("Transpose", ids), s.node("Shape", ids))

    s.reroute(s.graph.input[0].name, mixed)


def normalized_over_the_batch(s):
    """As a batch norm that was exported in training mode does."""

    def centred(features):
        means = s.node("ReduceMean", features, [0, 2, 3] if is_image else [0, 1])
        return s.node("Sub", features, means)

    is_image = not any(node.op_type == "LayerNormalization" for node in s.graph.node)
    s.reroute(s.nth("MaxPool" if is_image else "LayerNormalization", 0).output[0], centred)


def positions_restart(s):
    s.reroute("position_ids", lambda ids: s.node("Sub", ids, s.node("ReduceMin", ids)))


def one_cache_is_dead(s):
    s.reroute("past_key_values.3.value", lambda past: s.node("Sub", past, past))


def caches_of_two_layers_swapped(s):
    names = {"past_key_values.1.key": "past_key_values.2.key", "past_key_values.2.key": "past_key_values.1.key"}
    for node in s.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]


def not_causal(s):
    mask_ignored_in_one_layer(s)


#: The models in which each fault is planted, in every kind of file. Those of a cache need `steps`.
FAULTS = {
    mask_ignored: ["classifier"],
    mask_ignored_in_one_layer: ["reranker", "tagger"],
    mask_one_too_long: ["reranker"],
    mask_of_the_first_row: ["classifier"],
    mean_over_padding: ["embedder"],
    sum_over_the_padded_length: ["embedder"],
    softmax_over_the_batch: ["vit"],
    batch_folded: ["tagger"],
    batch_squeezed: ["reranker"],
    reshaped_for_transposed: ["classifier"],
    normalized_over_the_batch: ["resnet", "wav2vec2"],
    not_causal: ["gpt2"],
}
OF_THE_CACHE = {
    positions_restart: ["gpt2", "smollm2"],
    one_cache_is_dead: ["smollm2"],
    caches_of_two_layers_swapped: ["gpt2"],
}


def _jobs(folder, name, path, keys):
    measure(suite(folder, name, path=str(path), **keys), statuses=(0, 1))
    shutil.rmtree(folder / "cache")
    return jobs_in(folder / name)


def healthy(folder):
    red = []
    for name, dims in DIMS.items():
        for kind in kinds_of(name):
            jobs = _jobs(folder, name, converted(name, kind), STEPS if name in DECODERS else {"dims": dims})
            red += [job for job in jobs if job["status"] != "passed"]
            others = [f"{job['case']}: {job['cause']}" for job in jobs[:-1] if job["status"] != "passed"]
            print(
                f"  {name} {kind}: {jobs[-1]['message']}", *jobs[-1].get("warnings", ()), *others, sep="; ", flush=True
            )
    return [verdict("healthy files that are red", len(red), most=0)]


def _planted(folder, faults, keys_for):
    caught = Counter()
    for fault, names in faults.items():
        for name, kind in [(own, kind) for own in names for kind in kinds_of(own)]:
            fault(surgery := Surgery(converted(name, kind)))
            path = converted(name, kind).with_name("planted.onnx")
            surgery.save(path)
            failed = [job for job in _jobs(folder, name, path, keys_for(name)) if job["cause"] == "invariant"]
            path.unlink()
            caught[any(job["blame"] == "model" for job in failed)] += 1
            print(
                f"  {fault.__name__}, {name} {kind}:",
                failed[0]["message"].splitlines()[0] if failed else "MISSED",
                flush=True,
            )
    return [verdict("planted faults that are red, with the file blamed", caught[True], least=caught.total())]


def planted(folder):
    return _planted(folder, FAULTS, lambda name: {"dims": DIMS[name]})


def planted_in_caches(folder):
    return _planted(folder, OF_THE_CACHE, lambda _: STEPS)


def cost(folder):
    """Times the nightly suite with and without its invariants, from an empty cache of results."""
    nightly = HERE.parent / "suites/nightly.yaml"

    def night(name, wanted):
        (folder / f"{name}.yaml").write_text(f"include: ['{nightly}']\ndefaults: {{invariants: {wanted}}}")
        command = [*SUITERUN, folder / f"{name}.yaml", "--out", folder / name, "--cache-dir", folder / "cache"]

        def run():
            shutil.rmtree(folder / "cache", ignore_errors=True)
            return measure(command)

        return run

    taken = every_round(2, checked=night("checked", "{}"), unchecked=night("unchecked", "false"))
    return [verdict("the nightly suite's time, against that without them", ratio(*taken.values()), most=1.15)]


run_chosen(healthy, planted, planted_in_caches, cost)
