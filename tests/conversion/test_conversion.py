"""Files that ONNX Runtime's own tools have converted, whole or with one fault."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from release_models import language, weighted

from suiterun.jobs.batch import BatchWork, run_batch
from suiterun.results.records import Result

KINDS = ("fp16", "int8", "int4", "qdq", "qoperator")
logging.getLogger().setLevel(logging.ERROR)


def network(epsilon=1e-12, clamp="Relu (c)"):
    return weighted(
        f"""network (float[batch, 2, 4, 4] x) => (float[batch, 6] logits) <float low = {{0}}, float high = {{6}}> {{
        [conv] c = Conv <pads = [1, 1, 1, 1]> (x, kernel, offsets)
        r = {clamp}
        f = Flatten (r)
        [hidden] h = MatMul (f, first)
        [norm] n = LayerNormalization <epsilon = {epsilon}> (h, gains)
        [again] a = MatMul (n, second)
        t = Tanh (a)
        [head] logits = Gemm <transB = 1> (t, last, biases)
    }}""",
        kernel=(4, 2, 3, 3),
        offsets=(4,),
        first=(64, 32),
        gains=(32,),
        second=(32, 32),
        last=(6, 32),
        biases=(6,),
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.inputs = iter(np.random.default_rng(0).uniform(-1, 1, (8, 16, 2, 4, 4)).astype(np.float32))

    def get_next(self):
        return next(({"x": own} for own in self.inputs), None)


def converted(project, model, kind):
    source, path = project.model("unconverted.onnx", model), project.path / "converted.onnx"
    if kind == "fp16":
        return convert_float_to_float16(onnx.load(source), keep_io_types=True)
    if kind == "int4":
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, is_symmetric=False, accuracy_level=4)
        quantizer.process()
        return quantizer.model.model
    if kind == "int8":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        form = quantization.QuantFormat.QDQ if kind == "qdq" else quantization.QuantFormat.QOperator
        types = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
        quantization.quantize_static(source, path, Calibration(), form, **types)
    return onnx.load(path)


def without_shared_names(model):
    graph = model.graph
    kept = {value.name for value in (*graph.input, *graph.output)} | {""}
    for names in [own for node in graph.node for own in (node.input, node.output)]:
        names[:] = [name if name in kept else f"{name[::-1]}'" for name in names]
    for tensor in graph.initializer:
        tensor.name = f"{tensor.name[::-1]}'"
    del graph.value_info[:]
    return model


def change(model, ending, edit):
    tensor = next(own for own in model.graph.initializer if own.name.endswith(ending))
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(edit(values), values.dtype), tensor.name))
    return model


@pytest.fixture
def gate(project, slot):
    """Runs a gate's jobs in the shared worker, and gives them by the last part of their ids."""

    def run(new, old=None, keys="dims: {batch: 8}", only="*", target="{provider: cpu}"):
        project.model("old.onnx", old or network())
        if new:
            project.model("new.onnx", new)
        text = f"targets: {{t: {target}}}\nmodels: {{m: {{path: new.onnx, previous: old.onnx, invariants: false, {keys}}}}}"
        events = []
        for batch in project.plan(text, patterns=(only,)).batches:
            run_batch(BatchWork(batch), slot, events.append)
        return {event.case: event for event in events if isinstance(event, Result)}

    return run


@pytest.fixture
def conversion(gate):
    return lambda *models, **keys: gate(*models, only="*::conversion", **keys).get("conversion")


@pytest.mark.parametrize("kind", KINDS)
def test_a_good_file_is_its_source_with_no_shared_names_and_external_weights(project, conversion, kind):
    model = without_shared_names(converted(project, network(clamp="Clip (c, low, high)"), kind))
    onnx.save(model, project.path / "new.onnx", save_as_external_data=True, location="new.bin", size_threshold=100)
    result = conversion(None, network(clamp="Clip (c, low, high)"))
    assert (result.id, result.status) == ("m::graph::conversion", "passed"), result.message


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("fault", "node"), [({"epsilon": 0.05}, "norm"), ({"clamp": "Identity (c)"}, None)])
def test_a_fault_before_the_conversion_is_named(project, conversion, kind, fault, node):
    result = conversion(converted(project, network(**fault), kind))
    assert (result.cause, result.blame, result.files) == ("conversion", "model", ("new.onnx", "old.onnx"))
    assert node is None or (result.triage.node == node and f"the first node that differs is {node}" in result.message)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_doubled_scale_names_its_weight(project, conversion, kind):
    model = change(converted(project, network(), kind), ("second_scale", "second_scales"), lambda scale: scale * 2)
    assert "the weight of again" in conversion(model).message


def test_an_overflowed_bias_and_a_scale_that_differs_between_its_two_nodes_are_faults(project, conversion):
    model = change(converted(project, network(), "qdq"), "offsets_quantized", lambda bias: [-(2**31), *bias[1:]])
    assert conversion(model).message.startswith("the bias of conv ")
    model = converted(project, network(), "qdq")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.5), "other"))
    next(node for node in model.graph.node if node.name == "a_DequantizeLinear").input[1] = "other"
    assert conversion(model).cause == "conversion"


def test_a_decoder_with_subgraphs_in_fp16(project, conversion):
    good, bad = (convert_float_to_float16(language(merged=True, wrong_from=own)) for own in (None, 5))
    assert conversion(good, language(merged=True), keys="steps: 4").status == "passed"
    assert conversion(bad, language(merged=True), keys="steps: 4").cause == "conversion"


def test_rewritten_weights_cannot_be_undone_so_the_loss_needs_limits(project, conversion):
    retrained = network()
    for name in ("first", "second"):
        change(retrained, name, lambda values: values * np.linspace(0.5, 2, 32))
    model = converted(project, retrained, "int4")
    result = conversion(model)
    assert (result.status, result.cause) == ("error", "input") and "cannot be undone" in result.message
    assert conversion(model, keys="tolerance: {kl: 1}").status == "skipped"
    assert conversion(model, keys="conversion: false") is None


def test_a_file_that_is_no_narrower_has_the_job_once_a_share_replaces_the_element_test(conversion):
    assert conversion(network(epsilon=0.05)) is None
    assert conversion(network(epsilon=0.05), keys="tolerance: {agree: 0.5}").cause == "conversion"


def test_it_says_which_activations_the_samples_clip(project, conversion):
    model, inputs = converted(project, network(), "qdq"), np.random.default_rng(1).uniform(-1, 1, (8, 2, 4, 4))
    np.save(project.path / "usual.npy", inputs * 0.5)
    np.save(project.path / "loud.npy", inputs * 4)
    assert "stay within the range" in conversion(model, keys="samples: usual.npy").message
    assert "beyond the calibrated range of x (7" in conversion(model, keys="samples: loud.npy").warnings[0]


def test_the_usual_job_reports_the_loss_and_judges_the_runtime_on_the_new_file(project, gate):
    inputs = np.random.default_rng(1).uniform(-1, 1, (40, 2, 4, 4))
    np.save(project.path / "x.npy", inputs)
    model, keys = converted(project, network(), "fp16"), "samples: {file: x.npy, batch: 20}"
    good = gate(model, keys=keys, only="*::samples")["samples"]
    assert good.status == "passed" and 0 < good.samples.kl < 1e-4 and "no `tolerance` limits" in good.warnings[-1]
    wrong = "{backend: rig, options: {wrong_beyond: 0.5}}"
    bad = gate(model, keys=f"{keys}, tolerance: {{agree: 0.9}}", only="*::samples", target=wrong)["samples"]
    assert (bad.cause, bad.blame) == ("mismatch", "runtime") and "on the same file" in bad.message


def test_answers_that_no_longer_follow_the_inputs_fail_with_no_limit(project, gate):
    np.save(project.path / "x.npy", np.random.default_rng(1).uniform(-1, 1, (20, 2, 4, 4)))
    model = change(converted(project, network(), "qdq"), "x_scale", lambda scale: scale * 1000)
    found = gate(model, keys="samples: {file: x.npy, batch: 10}")
    assert (found["conversion"].cause, found["samples"].cause, found["samples"].blame) == (None, "mismatch", "model")
    assert "no nearer to the right ones" in found["samples"].message


@pytest.mark.whole_run
def test_init_writes_a_gate_whose_reports_lead_with_both_files(project):
    project.model("net/model.onnx", network())
    project.model("net/int8.onnx", converted(project, network(), "int8"))
    project.write("net/preprocessor_config.json", "{}")
    suite = project.command("init", "net/int8.onnx", "--previous", "net/model.onnx").green().stdout
    assert all(words in suite for words in ("net/preprocessor_config.json", "#   agree:", "#   kl:", "YOURS TO SET"))
    project.suite(suite.replace("# tolerance:\n", "tolerance:\n").replace("#   kl: 0.1", "  kl: 1e-9"))
    outcome = project.run(triage=True)
    assert outcome.causes["int8::graph::conversion"] is None and outcome.causes["int8::cpu::batch=4"] == "mismatch"
    for text in (outcome.out, *((outcome.folder / name).read_text() for name in ("index.html", "summary.md"))):
        assert all(
            words in text for words in ("int8.onnx against model.onnx", "KL divergence", "at most 1e-09", "NOT MET")
        )
    assert "quantization loses most in" in outcome.out
