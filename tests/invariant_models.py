"""Small encoders, healthy or with one fault of an export, and a small forest."""

import onnx
from onnxruntime.quantization import quantize_dynamic
from release_models import weighted

_POOLS = {
    "masked": "weights = Unsqueeze (kept, last)\n shown = Mul (states, weights)\n [pool] pooled = ReduceSum <keepdims = 0> (shown, one)",
    "mean": "[pool] pooled = ReduceMean <axes = [1], keepdims = 0> (states)",
    "max": "[pool] pooled = ReduceMax <axes = [1], keepdims = 0> (states)",
    "by length": """weights = Unsqueeze (kept, last)\n shown = Mul (states, weights)\n total = ReduceSum <keepdims = 0> (shown, one)
        sizes = Shape <start = 1> (input_ids)\n length = Cast <to = 1> (sizes)\n [pool] pooled = Div (total, length)""",
}


def encoder(
    pool="masked", masked="Where (seen, scores, low)", mixed="Identity (looked)", rows="batch", tokens="tokens"
):
    return weighted(
        f"""encoder (int64[{rows}, {tokens}] input_ids, int64[{rows}, {tokens}] attention_mask)
        => (float[{rows}, {tokens}, 8] states, float[{rows}, 8] pooled)
        <int64[1] one = {{1}}, int64[1] last = {{2}}, float low = {{-1e9}}> {{
        looked = Gather (table, input_ids)
        [mix] x = {mixed}
        queries = MatMul (x, wq)
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul (queries, keys)
        kept = Cast <to = 1> (attention_mask)
        flags = Cast <to = 9> (attention_mask)
        seen = Unsqueeze (flags, one)
        masked = {masked}
        [attend] shares = Softmax (masked)
        gathered = MatMul (shares, x)
        states = MatMul (gathered, wo)
        {_POOLS[pool]}
    }}""",
        table=(50, 8),
        wq=(8, 8),
        wo=(8, 8),
    )


def in_int8(model, path):
    onnx.save(model, path)
    quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])


def forest(before="Identity (x)"):
    """The tens of its answer tell the first tree's leaf, and the ones the second's."""
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
    forest (float[batch, 2] x) => (float[batch, 1] y) {{
        features = {before}
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1,
            nodes_treeids = [0, 0, 0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 3, 4, 0, 1, 2],
            nodes_featureids = [0, 0, 0, 0, 0, 1, 0, 0], nodes_values = [1000.5, 0.0, 2000.5, 0.0, 0.0, 70.0, 0.0, 0.0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_EQ", "LEAF", "LEAF"],
            nodes_truenodeids = [1, 0, 3, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0, 2, 0, 0],
            target_treeids = [0, 0, 0, 1, 1], target_nodeids = [1, 3, 4, 1, 2], target_ids = [0, 0, 0, 0, 0],
            target_weights = [10.0, 20.0, 30.0, 1.0, 2.0]> (features)
    }}""")
