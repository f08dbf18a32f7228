"""What the first release gives, as seen from outside. `released.json` holds its answers, and is never made again."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ALTERED, DENSE, tensor_bytes

pytestmark = pytest.mark.whole_run
HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "released.json").read_bytes())

FLOATS = "float double float16 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1 float8e8m0"
INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 int4 uint4 int2 uint2 bool"
RULES = {
    "default": "{}",
    "range": "{range: [0, 1]}",
    "normal": "{normal: [1, 2]}",
    "fill": "{fill: n - 2}",
    "arange": "{arange: 0, shape: [n, 2]}",
    "value": "{value: [[1, 0], [0, 1], [1, 1]]}",
    "mask": "{mask: prefix}",
}


@pytest.fixture(autouse=True)
def models(project):
    project.env["PYTHONPATH"] = str(HERE / "plugins")
    project.gpus(0)
    project.model("dense.onnx", DENSE)
    project.model("altered.onnx", ALTERED)


def test_job_ids(project):
    project.model("two.onnx", "g (float[b, s] x, float[?, t] z, float[] any) => (float[b, s] y) { y = Neg (x) }")
    for name in ("zoo/a/model.onnx", "zoo/b.v2/one.onnx", "zoo/b.v2/two.onnx", "zoo/top.onnx", "case/net.onnx"):
        project.model(name, DENSE)
    for name in ("test_data_set_10", "test_data_set_2", "by hand"):
        project.write(f"case/{name}/input_0.pb", tensor_bytes([[1, 2, 3]]))
    np.savez(project.path / "case/test_data_3.npz", inputs=np.ones((1, 1, 3), np.float32))
    project.suite("""
        targets: {cpu: {}, 1.30: {provider: cuda, optional: true}}
        defaults: {path: dense.onnx, targets: [cpu]}
        models:
          bounds: {dims: {batch: {min: 1, max: 9, opt: [2, 5]}}, targets: [cpu, 1.30], overrides: {1.30: {dims: {batch: 7}}}}
          edges: {dims: {batch: {min: 3, max: 70, step: 2}}, sweep: {points: edges}}
          random: {dims: {batch: {min: 1, max: 999}}, sweep: {random: 4}, seed: 7}
          pairs: {path: two.onnx, dims: {b: [1, 2, 3], s: [4, 5], t: [6, 7], z.0: [1, 2]}, sweep: {combine: pairwise}}
          derived: {path: two.onnx, dims: {"*": [2, 3], t: s + b}, sweep: {cases: [{s: 4}, {s: 0}], where: t > 2}}
          timed: {benchmark: {}, structure: {opset: 17}}
          tree: {path: zoo, each: {"b.v2/*": {dims: {batch: 2}}}}
          glob: {path: "zoo/*/*.onnx", exclude: ["*two*"]}
          stored: {path: case}
          gone: {path: gone.onnx}
    """)
    listings = {
        flags: project.command("list", "suite.yaml", *flags.split()).green().stdout.splitlines()
        for flags in ("", "--shard 2/3", "--dim batch=3,b=8 -k *::cpu::*=[38]*", "--target webgpu -k bounds*")
    }
    kept = {flags: [job for job in jobs if not job.endswith("::invariants")] for flags, jobs in listings.items()}
    assert kept == RELEASED["job ids"]


def taking(inputs):
    return f"g ({', '.join(inputs)}) => (float unused) {{ unused = Constant <value = float {{0}}> () }}"


def witnessed(project, models):
    project.suite(f"targets: {{witness: {{backend: witness}}}}\ndefaults: {{reference: none}}\nmodels: {models}")
    project.run("-j", "1").green()
    return [json.loads(line) for line in (project.path / "witnessed").read_text().splitlines()]


def test_the_bytes_of_every_rule_and_type(project):
    types = [*FLOATS.split(), "complex64", "complex128", *INTEGERS.split()]
    inputs = [f"{kind}[n, {2 if rule in ('arange', 'value') else 7}] {rule}_{kind}" for rule in RULES for kind in types]
    project.model("m.onnx", taking(inputs), opset=25, ir=13)
    rules = ", ".join(f"'{rule}_*': {keys}" for rule, keys in RULES.items())
    found = witnessed(project, f"{{m: {{path: m.onnx, dims: {{n: 3}}, repeats: 2, inputs: {{{rules}}}}}}}")
    assert found == RELEASED["rules and types"]


def test_the_bytes_of_other_inputs_and_what_a_plugin_is_told(project):
    inputs = """string[4] words, string[2] given, seq(float[2]) list, optional(int32[2]) maybe, map(string, float) pairs,
        map(int64, double) numbered, bool flag, float scalar, float[n, 5000] large, int64[n, 6] pad_mask, int64[n, 9] ids,
        float[2, 3] saved, float[2] proto, float[1, 3, 4, 5] picture, uint8[1, h, w, 3] pixels, float[2] kept = {1, 2}"""
    lookup = "<float[11] table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}> { rows = Gather (table, ids)\n"
    project.model("m.onnx", taking([inputs]).replace("{ unused", lookup + "unused"))
    np.save(project.path / "saved.npy", np.arange(6.0).reshape(2, 3))
    project.write("proto.pb", tensor_bytes([1.5, -2]))
    Image.fromarray(np.arange(189, dtype=np.uint8).reshape(7, 9, 3)).save(project.path / "picture.png")
    rules = """{given: {fill: text}, saved: {file: saved.npy}, proto: {file: proto.pb}, kept: {},
        picture: {image: picture.png, mean: [0.5, 0.4, 0.3], std: 0.25}, pixels: {image: picture.png}}"""
    found = witnessed(project, f"{{m: {{path: m.onnx, dims: {{n: [1, 2]}}, seed: 5, repeats: 2, inputs: {rules}}}}}")
    assert found == RELEASED["other inputs"]


def test_junit_names(project):
    project.suite("""
        name: night.ly
        targets: {cpu: {}, cuda: {optional: true}}
        defaults: {path: dense.onnx, targets: [cpu]}
        models:
          net.v1: {dims: {batch: [1, 2]}, targets: [cpu, cuda], structure: {opset: 13}}
          net_v1: {benchmark: {runs: 3}}
          a/b <c>: {path: altered.onnx, reference: {path: dense.onnx}}
          known: {path: altered.onnx, reference: {path: dense.onnx}}
          gone: {path: gone.onnx}
        known_failures: [{match: "known::*", cause: mismatch, reason: r}]
    """)
    cases = project.run(folder="reports/night.ly").junit.iter("testcase")
    outcomes = ("failure", "error", "skipped")
    found = [
        [case.get("classname"), case.get("name"), *(part.tag for part in case if part.tag in outcomes)]
        for case in cases
        if not case.get("name").endswith("[invariants]")
    ]
    assert found == RELEASED["junit names"]


def test_exit_statuses(project):
    project.write("green.yaml", "targets: {cpu: {}, cuda: {optional: true}}\nmodels: {m: {path: dense.onnx}}")
    project.write("red.yaml", "models: {m: {path: altered.onnx, reference: {path: dense.onnx}}}")
    project.write("bad.yaml", "models: {m: {pth: dense.onnx}}")
    commands = [
        *(
            "green.yaml",
            "green.yaml red.yaml --no-triage",
            "bad.yaml",
            "green.yaml --nonsense",
            "absent.onnx",
            "--version",
        ),
        *("green.yaml --require cuda --out a", "green.yaml -k none --out a", "green.yaml --shard 9/9 --out a"),
        *("green.yaml --rerun-failed --out b", "validate bad.yaml", "validate red.yaml", "record green.yaml"),
        *("green.yaml --out d", "report d --out e"),
        *("accept reports/red", "report reports/red --out c", "report reports/green --out c", "baseline reports/green"),
    ]
    assert {words: project.command(*words.split()).status for words in commands} == RELEASED["exit statuses"]


def test_the_first_example_plugin(project):
    project.model("narrow.onnx", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity (x) }")
    project.suite("""
        targets: {saved: {backend: reloaded, options: {format: ort}}}
        models: {dense: {path: dense.onnx, dims: {batch: [1, 3]}}, narrow: {path: narrow.onnx}}
    """)
    outcome = project.run()
    found = [[job["id"], job["cause"], job["shapes"], job.get("warnings")] for job in outcome.jobs.values()]
    assert found == RELEASED["example plugin"]
