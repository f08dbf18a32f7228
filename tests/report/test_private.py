"""Nothing private is published: no secret, and no sample's content unless the suite asks for that."""

import hashlib
import http.server
import json
import random
import shlex
import socket
import string
import threading
import zipfile
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from release_models import WORDS, encoder, language, tokenizer
from support import CRASH_IN_LOAD, DENSE, ROOT, WHOLE_RUN_SEEDS, parse

from suiterun import redaction
from suiterun.report.masking import FREE_TEXT, redacted
from suiterun.results.records import RunError
from suiterun.workers.faults import Fault
from suiterun.workers.log import readable

ECHO = "echo (string[n] x) => (string[n] y) { y = Identity (x) }"
SHOUT = 'shout (string[n] x) => (string[n] y) { y = StringNormalizer <case_change_action = "UPPER", locale = "C"> (x) }'
AS_NUMBER = "number (string[n] x) => (float[n] y) { y = Cast <to = 1> (x) }"
PART = 10  # So many characters of a marker count as a leak.


class Markers:
    """Letters only, since digits would be dropped from a bug's `kind` and so hide a leak there."""

    def __init__(self, seed):
        self.random, self.places = random.Random(seed), {}

    def new(self, place):
        marker = "".join(self.random.choices(string.ascii_letters, k=self.random.randint(16, 60)))
        parts = (marker[start : start + PART].lower().encode() for start in range(len(marker) - PART + 1))
        self.places |= dict.fromkeys(parts, place)
        return marker

    def leaks(self, outcomes, folder):
        contents = {f"the terminal of command {number}": own.out.encode() for number, own in enumerate(outcomes)}
        for path in folder.rglob("*"):
            contents[str(path)] = bytes(path) + (path.read_bytes() if path.is_file() else b"")
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    contents |= {f"{path}/{name}": archive.read(name) for name in archive.namelist()}
        plain = {where: content.replace(b"\0", b"").lower() for where, content in contents.items()}
        return sorted(
            {
                (place, where)
                for where, content in plain.items()
                for part, place in self.places.items()
                if part in content
            }
        )


@pytest.fixture
def closed_port():
    with closing(socket.socket()) as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def host(project):
    """It gives a model, junk, a refusal that quotes the request, or the address in `host.elsewhere`."""
    model = project.model("dense.onnx", DENSE).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind = self.path.split("/")[1]
            status, content = {"good": (200, model), "junk": (200, b"junk"), "moved": (302, b"")}.get(
                kind, (403, self.path.encode())
            )
            self.send_response(status)
            self.send_header("Location", running.elsewhere)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        running.name, running.sha256 = f"127.0.0.1:{running.server_port}", hashlib.sha256(model).hexdigest()
        yield running
        running.shutdown()


@pytest.mark.whole_run
@pytest.mark.parametrize("seed", WHOLE_RUN_SEEDS)
def test_no_secret_is_in_any_output(project, host, closed_port, seed):
    markers = Markers(seed)

    def variable(place, value=None):
        project.env[name := f"SECRET_{len(project.env)}"] = value or markers.new(place)
        return f"${{{name}}}"

    def either(place):
        return markers.random.choice([variable, markers.new])(place)

    def url(where, name="m.onnx"):
        query = f"sig={either('query')}&x={either('query')}"
        return f"http://me:{either('password')}@{where}/{variable('path')}/{name}?{query}"

    host.elsewhere = f"http://{closed_port}/cdn/m.onnx?Signature={markers.new('redirection')}"
    project.env["HF_ENDPOINT"] = f"http://me:{markers.new('hub password')}@{host.name}/refusing"
    junk = hashlib.sha256(b"junk").hexdigest()
    whole = variable("", f"http://{closed_port}/{markers.new('whole address')}/m.onnx")
    downloads = {
        "refused": (url(f"{host.name}/refusing"), "1" * 64),
        "unreachable": (url(closed_port), "2" * 64),
        "redirected": (url(f"{host.name}/moved"), "3" * 64),
        "altered": (url(f"{host.name}/good"), "4" * 64),
        "no-archive": (url(f"{host.name}/junk", "m.zip"), junk),
        "no-model": (url(f"{host.name}/junk", f"{variable('file name')}.onnx"), junk),
        "no-address": (f"http://me:{markers.new('password')}/{markers.new('password')}@{host.name}/m.onnx", "5" * 64),
        "whole": (whole, "6" * 64),
    }
    models = {name: {"path": path, "sha256": sha256, "targets": ["cpu"]} for name, (path, sha256) in downloads.items()}
    models["hub"] = {"path": f"hf://owner/{variable('repository')}/m.onnx", "targets": ["cpu"]}
    good = {"path": url(f"{host.name}/good"), "sha256": host.sha256}
    models["good"] = {**good, "previous": {**good, "path": url(f"{host.name}/good", "old.onnx")}}
    awkward = f'{markers.new("awkward")} "é\\\n{markers.new("awkward")}'
    options = {"key": variable("option"), "awkward": variable("", awkward), "endpoint": url(closed_port)}
    rig = {"backend": "rig", "env": {"RIG_TOKEN": f"Bearer {variable('env')}"}}
    targets = {
        how: {**rig, "options": options | {"blurts": how}} for how in ("start", "load", "run", "crash", "remark")
    }
    targets["wrong"] = {**rig, "options": options | {"blurts": "remark", "wrong_node": "product"}}
    targets["cpu"] = {"env": {"PROXY": url(closed_port)}}
    targets["real"] = {"provider": "cpu", "session": {"optimization.minimal_build_optimizations": variable("session")}}
    project.model("other.onnx", DENSE.replace("0.25", "0.3"))
    models["changed"] = {"path": "other.onnx", "reference": good, "targets": ["cpu"]}
    project.model("folded.onnx", CRASH_IN_LOAD)
    models["scripted"] = {"path": "folded.onnx", "reference": "none", "targets": ["cpu"]}
    project.suite(json.dumps({"targets": targets, "models": models}))
    project.write(
        "bad.yaml",
        json.dumps(
            {
                "include": url(closed_port),
                "models": {"m": {"path": url(closed_port), "dims": f"http://me:{markers.new('mistake') * 4}@host"}},
            }
        ),
    )
    bare = f"http://me:{markers.new('command line')}@{host.name}/m?sig={markers.new('command line')}.x"

    night = project.run("-v", "--report-url", f"http://me:{markers.new('report url')}@jenkins/", triage=True)
    others = ["accept reports/suite --by-bug", "validate suite.yaml", "targets suite.yaml", "bad.yaml", bare]
    outcomes = [night, *(project.command(*words.split()) for words in others)]

    assert markers.leaks(outcomes, project.path / "reports") == []
    assert night.jobs, night.out
    causes = {(job["model"], job["target"]): job["cause"] for job in night.jobs.values()}
    assert {causes[name, "cpu"] for name in (*downloads, "hub")} == {"input"}
    assert [causes["good", name] for name in targets] == [
        "unavailable",
        "load",
        "run",
        "crash",
        None,
        "mismatch",
        None,
        "unavailable",
    ]
    assert (
        "403 Forbidden" in night.out
        and "Connection refused" in night.out
        and "${SECRET_" in night.of("good")[-1]["message"]
    )
    assert list(night.folder.glob("repro/scripted-*/reproduce.py")) and len(list(night.folder.glob("repro/*.zip"))) >= 4
    assert [outcome.status for outcome in outcomes] == [1, 0, 2, 0, 2, 2]


def write_samples(project, markers):
    """Each kind holds a marker as text, or as the bytes of a tensor. Returns models that fail on them."""
    vocabulary = json.loads(tokenizer())
    vocabulary["model"]["vocab"] |= {chr(code): code for code in range(65, 123)}
    project.write("tokenizer.json", json.dumps(vocabulary))
    # A letter is a token whose id is its own code, so the tensor of ids spells the marker.
    project.write(
        "lines.txt", "".join(f"{markers.new('line')} {' '.join(markers.new('ids')[:20])}\n" for _ in range(3))
    )
    np.save(project.path / "strings.npy", [f"{markers.new('string')} {markers.new('string')}" for _ in range(3)])
    np.save(project.path / "rows.npy", [np.frombuffer(markers.new("row")[:12].encode(), np.float32) for _ in range(3)])
    for number in range(2):
        pixels = np.resize(np.frombuffer(markers.new("image").encode(), np.uint8), (8, 8, 3))
        Image.fromarray(pixels).save(project.write(f"photos/{number}.png", b""))
    for name, model in {"encoder": encoder(), "language": language()}.items():
        for tensor in model.graph.initializer:
            if tensor.dims[:1] == [len(WORDS)]:
                tensor.dims[0], tensor.raw_data = 128, tensor.raw_data * (128 // len(WORDS))
        project.model(f"{name}.onnx", model)
    project.model("bytes.onnx", "g (uint8[n, 8, 8, 3] x) => (float[n, 8, 8, 3] y) { [words] y = Cast <to = 1> (x) }")
    for name, graph in {
        "dense": DENSE.replace("[squash]", "[words]"),
        "echo": ECHO,
        "shout": SHOUT,
        "number": AS_NUMBER,
    }.items():
        project.model(f"{name}.onnx", parse(graph))
    text = {"text": "lines.txt", "tokenizer": "tokenizer.json", "batch": 2}
    return {
        "text": {"path": "encoder.onnx", "samples": text, "targets": ["wrong", "crash"]},
        "prompts": {"path": "language.onnx", "samples": text, "steps": 2, "targets": ["cpu", "run"]},
        "rows": {"path": "dense.onnx", "samples": {"file": "rows.npy"}, "targets": ["wrong"]},
        "photos": {"path": "bytes.onnx", "samples": {"images": "photos"}, "targets": ["wrong"]},
        "strings": {"path": "echo.onnx", "samples": {"file": "strings.npy"}, "targets": ["run", "crash"], "retries": 1},
        "shout": {
            "path": "shout.onnx",
            "previous": "echo.onnx",
            "samples": {"file": "strings.npy"},
            "targets": ["cpu", "log"],
        },
        "number": {
            "path": "number.onnx",
            "samples": {"file": "strings.npy"},
            "targets": ["onnx-reference"],
            "reference": "none",
        },
    }


TARGETS = {
    "wrong": {"backend": "rig", "options": {"wrong_node": "words"}},
    **{how: {"backend": "rig", "options": {"blurts": how}} for how in ("run", "crash", "log")},
}


@pytest.mark.whole_run
@pytest.mark.parametrize("seed", WHOLE_RUN_SEEDS)
def test_no_sample_is_in_any_output(project, seed):
    markers = Markers(seed)
    models = write_samples(project, markers)
    project.suite(json.dumps({"targets": TARGETS, "models": models}))
    for name, samples in {"labels": {**models["text"]["samples"], "labels": "lines.txt"}, "array": "lines.npy"}.items():
        project.write(f"{name}.yaml", json.dumps({"models": {"m": {"path": "encoder.onnx", "samples": samples}}}))
    project.write("lines.npy", (project.path / "lines.txt").read_bytes())

    night = project.run("-v", triage=True)
    outcomes = [
        night,
        *(project.command(*words.split()) for words in ("accept reports/suite", "labels.yaml", "array.yaml")),
    ]

    assert markers.leaks(outcomes, project.path / "reports") == []
    assert [job["cause"] for job in night.jobs.values() if job["target"] != "graph"] == [
        *("mismatch", "crash", None, "run", "mismatch", "mismatch", "run", "crash", "mismatch", "mismatch", "run")
    ]
    assert "lines.txt:1" in night.out and "tokens" not in night.jobs["prompts::cpu::samples"]["steps"]
    assert not (night.folder / "repro").exists() and [outcome.status for outcome in outcomes] == [1, 0, 2, 2]


@pytest.mark.whole_run
def test_a_sample_is_published_on_request_by_the_suite_or_by_the_findings_command(project):
    markers = Markers(0)
    model = write_samples(project, markers)["text"] | {"targets": ["wrong"]}
    project.suite(json.dumps({"targets": TARGETS, "models": {"m": model}}))
    private = project.run(triage=True)
    command = private.only["triage"]["repro_command"]
    assert f"replay: {command}\n" in private.out and command in private.junit.find(".//failure").text
    local = project.command(*shlex.split(command)[1:], folder="reports/replay")
    model["samples"]["publish"] = True
    project.suite(json.dumps({"targets": TARGETS, "models": {"m": model}}))
    for outcome in (local, project.run(triage=True)):
        assert (outcome.folder / outcome.only["triage"]["repro"] / "test_data_set_0/input_0.pb").exists()
        assert {place for place, _ in markers.leaks([], outcome.folder)} == {"line", "ids"}


@pytest.fixture
def no_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_known", redaction._Secrets())


@pytest.mark.whole_run
def test_a_value_that_is_short_a_path_or_a_name_is_shown_and_no_verdict_is_garbled(project):
    project.model("dense.onnx", DENSE)
    project.env |= {"A": "1", "B": str(project.path), "C": "encoder", "D": "passed", "E": "batch=1"}
    project.suite("""
        targets: {rig: {backend: rig, options: {blurts: remark, a: "${A}", b: "${B}", c: "${C}", d: "${D}", e: "${E}"}}}
        models: {encoder: {path: dense.onnx, dims: {batch: 1}}}
    """)
    job = project.run().green().only
    assert (job["id"], job["status"]) == ("encoder::rig::batch=1", "passed")
    assert job["warnings"][0].startswith(f"refused remark 1 {project.path} encoder ${{D}} ${{E}} ")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot use https://me:p@ss/w@host/m.onnx?a=1&b=2: 403", "cannot use https://***@host/m.onnx?***: 403"),
        ("https://token@host:8080/m.onnx", "https://***@host:8080/m.onnx"),
        ("with url: /m.onnx?sig=x%2F= (Caused by", "with url: /m.onnx?*** (Caused by"),
        ("s3://me:${KEY}@host/m?sig=${SIG}&v=7", "s3://me:${KEY}@host/m?sig=${SIG}&***"),
        ("hf://owner/repo@main/m.onnx http://host:80/a@b onnx://node/test_?bs zoo/a?b did you mean 'x'?", None),
    ],
)
def test_what_is_masked_in_a_url(no_secrets, text, shown):
    assert redaction.masked(text) == (shown or text) == redaction.masked(shown or text)


@given(st.text(string.printable + "é", min_size=6).filter(lambda own: own.strip()), st.integers(0, 5000))
def test_a_secret_is_masked_wherever_a_message_or_a_log_is_cut(secret, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redaction, "_known", redaction._Secrets())
        secret = f"ψψψψψψψψ{secret}ψψψψψψψψ"
        redaction.keep_secret(redaction.secrets_in([], {"KEY": secret}))
        text = f"{'.' * length} {secret} {secret!r} {'.' * length}"
        shown = Fault("run", text, "run").message, readable(text.encode()), redacted(RunError("n", text)).message
    assert "ψ" not in "".join(shown) and "${KEY}" in shown[2]


def test_every_text_in_the_results_is_masked_or_known_to_be_a_name():
    """A new field must be put on one side or the other."""
    names = """id model target case dims suite suiterun run plan started folder build settings digest graph producer version
        name op ops node after amplified_at repro repro_command job jobs lead when simplest_type untested output cells match
        causes versions cause known gaps signal host device reference hardware measured baseline note instruction_sets
        mode mask reference_digest references data helpers provider trace last_run listed filters overrides nodes
        core optimizer family wrong fixed regressed baselines broken better dates trend_dates last_seen"""
    definitions = json.loads((ROOT / "schemas/results.schema.json").read_bytes())["$defs"].values()
    fields = [(name, json.dumps(own)) for record in definitions for name, own in record["properties"].items()]
    assert {name for name, own in fields if '"string"' in own} - FREE_TEXT - set(names.split()) == set()
