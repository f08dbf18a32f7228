"""Reading suites: every mistake at once, files as people save them, and the limits."""

import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import DENSE, ROOT, model_text

from suiterun import limits
from suiterun.errors import SuiteError
from suiterun.expressions import ExpressionError, evaluate, names_in
from suiterun.suite import document, scalars

PLAIN = "models:\n  café:\n    path: dense.onnx\n    dims: {batch: [1, 2]}\n"


@pytest.fixture(autouse=True)
def dense(project):
    project.model("dense.onnx", DENSE)


def test_every_mistake_is_reported_at_once_with_its_line_and_the_nearest_name(project):
    found = project.problems("""
        targets:
          cpu: {optimisation: all}
        models:
          dense:
            path: dense.onnx
            targets: [cpu, cdua]
            tolerence: {rtol: 1}
            dims:
              bach: 2
              batch: {min: 4, max: 2}
            inputs: {xx: {fill: 1}}
            tolerance: {outputs: {yy: exact}, atol: -1}
            timeout: soon
            seed: 1
            seed: 2
    """)
    assert found == [
        (2, "unknown key 'optimisation'; did you mean 'optimization'?"),
        (6, "unknown target 'cdua'; did you mean 'cuda'?"),
        (7, "unknown key 'tolerence'; did you mean 'tolerance'?"),
        (9, "unknown dimension 'bach'; did you mean 'batch'?"),
        (10, "batch: min (4) is above max (2)"),
        (11, "unknown input 'xx'; did you mean 'x'?"),
        (12, "atol: must be at least 0"),
        (12, "unknown output 'yy'; did you mean 'y'?"),
        (13, "timeout: expected a duration such as 30, 500ms, 2m or 1h, not 'soon'"),
        (15, "duplicate key 'seed' (first on line 14)"),
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("dims: {batch: '1:8'}", "not a valid expression"),
        ("dims: {batch: {min: 1, max: 4, opt: 9}}", "opt (9) is not within 1..4"),
        ("dims: {batch: {min: 1}}", "needs max"),
        ("dims: {batch: 2.5}", "expected a size"),
        ("dims: {batch: a, a: batch}", "defined by each other"),
        ("dims: {batch: a - 5, a: 1}", "is negative"),
        ("dims: {batch: lenght + 1}", "unknown dimension 'lenght'"),
        ("sweep: {where: batch > 9}", "no shape meets"),
        ("inputs: {x: {fill: 1, range: [0, 1]}}", "give one of range and fill"),
        ("inputs: {x: {range: [2, 1]}}", "above its end"),
        ("inputs: {x: {shape: [1, 4]}}", "axis 1 is fixed at 3"),
        ("inputs: {x: {value: [[1, 2], [3]]}}", "lists of equal length"),
        ("inputs: {x: {file: absent.npy}}", "cannot read"),
        ("tolerance: {rtol: '0.001'}", "without quotes"),
        ("seed:\u00a01\n    repeats: 2", "non-breaking space"),
        ("tolerance: {rtol: .nan}", "expected a number"),
        ("tolerance: {atol: .inf}", "expected a number"),
        ("tolerance: {mask: z}", "unknown mask input 'z'"),
        ("reference: cpu", "would be compared with itself"),
        ("reference: {target: cpu, path: dense.onnx}", "would be compared with itself"),
        ("reference: non", "did you mean 'none'?"),
        ("overrides: {cdua: {}}", "did you mean 'cuda'?"),
        ("targets: []", "nothing tests it"),
        ("timeout: 0s", "expected a duration"),
        ("data: '${SUITERUN_NOT_SET}/x'", "SUITERUN_NOT_SET is not set"),
        ("seed: !!python/object/apply:os.system [id]", "tags such as"),
        ('dims: {batch: \'__import__("os").system("id")\'}', "not a valid expression"),
    ],
)
def test_a_mistake_in_a_model_is_named(project, keys, words):
    found = project.problems(f"models:\n  m:\n    path: dense.onnx\n    {keys}\n")
    assert any(line == 4 and words in text for line, text in found), found


@pytest.mark.parametrize(
    "entry", ["\xa0\xa0m: {path: dense.onnx}", "  m: {path:\xa0dense.onnx}", "  m: path:\xa0dense.onnx"]
)
def test_a_pasted_space_is_named_even_where_yaml_can_read_it(project, entry):
    found = project.problems(f"models:\n{entry}\n")
    assert any(line == 2 and "non-breaking space" in text for line, text in found), found


def test_a_non_breaking_space_within_text_is_no_mistake(project):
    assert project.ids("models: {m: {path: dense.onnx, tags: [note:\xa0kept]}}")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("cdua: {optional: true}", "did you mean 'cuda'?"),
        ("cpu: {precision: fp16}", "never converts"),
        ("t: {backend: onnxruntim}", "did you mean 'onnxruntime'?"),
        ("t: {provider: tensorRT}", "did you mean 'tensorrt'?"),
        ("migraphx-ref: {options: {fastmath: false}}", "did you mean 'fast_math'?"),
        ("migraphx-ref: {optimization: none}", "is for the onnxruntime backend"),
        ("cpu: {session: {intra_op_threads: 1}}", "did you mean 'intra_op_num_threads'?"),
    ],
)
def test_a_mistake_in_a_target_is_named(project, target, words):
    [(line, text)] = project.problems(f"targets:\n  {target}\n{PLAIN}")
    assert line == 2 and words in text


def test_a_target_with_the_references_settings_is_itself(project):
    [(_, text)] = project.problems(f"targets:\n  plain: {{provider: cpu, optimization: none}}\n{PLAIN}")
    assert "compared with itself" in text


@pytest.mark.parametrize("name", ["dense.onnx", "dense.onnxtxt"])
def test_another_spelling_of_a_models_path_is_itself(project, name):
    project.write("dense.onnxtxt", model_text(DENSE))
    [(_, text)] = project.problems(f"models: {{m: {{path: {name}, reference: {{target: cpu, path: ./{name}}}}}}}")
    assert "compared with itself" in text


def test_every_tab_is_named(project):
    assert [line for line, _ in project.problems("models:\n\tm:\n\t\tpath: dense.onnx\n")] == [2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_suite_as_windows_saves_it_gives_the_same_jobs(project, encoding, newline):
    (project.path / "suite.yaml").write_bytes(PLAIN.replace("\n", newline).encode(encoding))
    assert project.ids() == ["café::cpu::batch=1", "café::cpu::batch=2"]


def test_a_legacy_encoding_is_refused_by_name(project):
    (project.path / "suite.yaml").write_bytes(PLAIN.encode("cp1252"))
    [(line, text)] = project.problems()
    assert line == 2 and "save the file as UTF-8" in text


@pytest.mark.whole_run
def test_it_runs_in_a_folder_with_spaces_accents_and_brackets(project):
    project.model("mes modèles [v2]/nets/a.onnx", DENSE)
    project.write("mes modèles [v2]/été.yaml", "models: {m: {path: 'nets\\*.onnx'}}")
    assert list(project.command("mes modèles [v2]/été.yaml", folder="reports/été").green().jobs) == [
        "m/a.onnx::cpu::batch=1"
    ]


def test_scalars_follow_yaml_1_2_and_names_stay_as_typed(project):
    plan = project.plan("""
        name: 007
        x-shared: &shared {path: dense.onnx, tags: [no, on, 1.30], tolerance: {rtol: 1e-5}}
        targets: {1.30: {provider: cpu}}
        models: {null: {<<: *shared, targets: [1.30]}}
    """)
    [batch] = plan.batches
    assert (plan.suite, next(plan.job_ids())) == ("007", "null::1.30::batch=1")
    assert (batch.spec.tags, batch.spec.tolerances["y"].rtol) == (("no", "on", "1.30"), 1e-5)


def test_an_include_is_merged_first_and_keeps_its_own_paths(project, monkeypatch):
    monkeypatch.setenv("NET", "inner")
    project.model("common/inner.onnx", DENSE)
    project.write(
        "common/base.yaml", "defaults: {dims: {batch: 5}}\nmodels: {a: {path: '${NET}.onnx'}, b: {path: inner.onnx}}"
    )
    ids = project.ids("include: [common/base.yaml]\nmodels: {b: {dims: {batch: 2}}, c: {path: '${UNSET:-dense}.onnx'}}")
    assert ids == ["a::cpu::batch=5", "b::cpu::batch=2", "c::cpu::batch=5"]


def test_an_include_cycle_is_an_error(project):
    project.write("other.yaml", "include: [suite.yaml]")
    assert "cycle" in project.problems(f"include: [other.yaml]\n{PLAIN}")[0][1]


def test_a_name_in_defaults_must_match_in_one_model_only(project):
    project.model("other.onnx", DENSE.replace("batch", "rows"))
    suite = "defaults: {dims: {rows: 2%s}}\nmodels: {a: {path: dense.onnx}, b: {path: other.onnx}}"
    assert project.ids(suite % "") == ["a::cpu::batch=1", "b::cpu::rows=2"]
    assert project.problems(suite % ", rowz: 1") == [(1, "unknown dimension 'rowz'; did you mean 'rows'?")]


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
DEEP_BY_ALIAS = "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))
SWEEP = "models: {m: {path: dense.onnx, dims: {batch: %s}, sweep: {%s}}}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (limits.SUITE_BYTES + 1), "file size limit"),
        ("x-deep: " + "[" * 100_000, "nesting limit"),
        (DEEP_BY_ALIAS, "nesting limit"),
        ("x-long: [" + "1," * 1_100_000 + "]", "is over the limit of 1,000,000 values"),
        (BOMB, "aliases expanded"),
        ("x-self: &a [*a]", "no anchor"),
        (SWEEP % ("{min: 1, max: 1000000000000}", "points: all"), "over the limit of 2,000,000 jobs"),
        (SWEEP % ("{min: 1, max: 9}", "random: 99999999999"), "over the limit of 2,000,000 jobs"),
        (SWEEP % ("{min: 1000, max: 1900000000, step: 1000}", "points: all"), "[1900000000, 3] is over the limit"),
        (SWEEP % ("1000000000", ""), "limit of 4 GiB for one input"),
        (SWEEP % ("1" + "+1" * 999, ""), "limit of 500 characters"),
    ],
    ids=range(11),
)
def test_input_past_a_limit_is_refused_by_name(project, text, words):
    assert words in project.problems(text)[0][1]


@pytest.mark.whole_run
@pytest.mark.parametrize("breakage", ["name: tonight\nmodels: {m: {pth: x}}", "models: [\n"])
def test_a_refused_suite_replaces_the_last_green_report(project, breakage):
    project.suite(f"name: tonight\n{PLAIN}")
    project.run(folder="reports/tonight").green()
    project.suite(breakage)
    outcome = project.run(folder="reports/tonight")
    assert (outcome.status, outcome.results) == (2, None)
    [error] = outcome.junit.findall(".//testcase/error")
    assert "suite.yaml:" in error.text and not (outcome.folder / "index.html").exists()


@pytest.mark.whole_run
@pytest.mark.parametrize("flags", [["--shard", "3/2"], ["--nonsense"], ["--dim", "bach=2"], ["--tag", "x"]])
def test_a_bad_command_line_leaves_a_failed_report(project, flags):
    project.suite(PLAIN)
    project.write("out/junit.xml", "<testsuites/>")
    outcome = project.run(*flags, "--out", "out", folder="out")
    assert outcome.status == 2 and len(outcome.junit.findall(".//error")) == 1


def test_the_schema_is_valid_and_explains_every_key():
    rules = json.loads((ROOT / "schemas/suite.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(rules)

    def unexplained(node):
        for key, value in node.get("properties", {}).items():
            if "description" not in value | rules["$defs"].get(value.get("$ref", "").rpartition("/")[2], {}):
                yield key
        for child in node.values():
            yield from unexplained(child) if isinstance(child, dict) else ()

    assert list(unexplained(rules)) == []


words = st.text(st.characters(codec="ascii", categories=["L", "N", "P"], exclude_characters="<"), max_size=6)
data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=12,
)


@given(data)
def test_any_json_reads_back_as_itself(value):
    assert document.plain(document.parse(json.dumps(value).encode(), "f", [])) == value


@given(st.text("ab:-[]{},&*!|>'\"#\t\n %?<01", max_size=40))
def test_any_text_is_read_or_refused_with_a_place(text):
    try:
        document.parse(text.encode(), "f", [])
    except SuiteError as error:
        assert error.problems[0].place.file == "f"


MODEL_KEYS = list(json.loads((ROOT / "schemas/suite.schema.json").read_bytes())["$defs"]["model"]["properties"])
INNER = [
    "x",
    "y",
    "batch",
    "*",
    "cpu",
    "min",
    "max",
    "shape",
    "fill",
    "value",
    "range",
    "cases",
    "where",
    "outputs",
    "path",
]
nonsense = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 4) | st.sampled_from([0.5, *INNER]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner, max_size=2),
    max_leaves=5,
)


def test_any_keys_are_planned_or_refused(project):
    @given(st.dictionaries(st.sampled_from(MODEL_KEYS), nonsense, max_size=3))
    def check(keys):
        try:
            assert project.ids(yaml.safe_dump({"models": {"m": {"path": "dense.onnx", **keys}}}))
        except SuiteError as error:
            assert all(problem.place.line for problem in error.problems)

    check()


expressions = st.recursive(
    st.sampled_from(["a", "b", "0", "3", "17"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "//", "%", "<", "=="]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=8,
)


@given(expressions, st.integers(0, 50), st.integers(0, 50))
def test_expressions_agree_with_python(text, a, b):
    try:
        expected = eval(text, {"a": a, "b": b})
    except ZeroDivisionError:
        with pytest.raises(ExpressionError, match="divides by zero"):
            evaluate(text, {"a": a, "b": b})
    else:
        assert evaluate(text, {"a": a, "b": b}) == expected


def test_expressions_take_any_dimension_name_and_no_power():
    assert names_in("Input:0.1 + lambda > max(in, 2) and min") == ("Input:0.1", "lambda", "in", "min")
    with pytest.raises(ExpressionError):
        evaluate("9 ** 9 ** 9", {})


def test_durations_and_sizes():
    assert [scalars.seconds(text) for text in (3, "500ms", "2m", "1.5h")] == [3, 0.5, 120, 5400]
    assert [scalars.size(text) for text in (7, "512MiB", "4GiB", "2GB")] == [7, 2**29, 2**32, 2e9]
