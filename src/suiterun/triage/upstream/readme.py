"""The text of the report."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator

import numpy as np
import onnx

import suiterun
from suiterun.backends.weights import all_tensors
from suiterun.errors import count, some
from suiterun.redaction import masked
from suiterun.tensors.raw import Values
from suiterun.tensors.types import describe
from suiterun.text import block, from_the_reason, prose
from suiterun.triage.upstream.evidence import Evidence, NoScript, Versions
from suiterun.triage.upstream.script import SCRIPT, Script

# GitHub takes 65,536 characters in an issue, and a reader far fewer.
_MOST_NODES, _MOST_MODEL_BYTES, _MOST_CHARACTERS = 40, 256 << 20, 8000
_MOST_VALUES, _MOST_DATA_SETS, _LOG_LINES = 64, 3, 20
_SYMPTOMS = {
    "mismatch": "wrong result",
    "crash": "crash",
    "run": "error in the run",
    "load": "the model does not load",
    "unsupported": "not supported",
    "timeout": "no answer in time",
    "fallback": "nodes fall back to another provider",
}
_SETTINGS = ("provider", "device", "compile_only", "precision", "optimization", "options", "session", "env")


def readme(evidence: Evidence, versions: Versions, script: Script | NoScript) -> str:
    paragraphs = [
        f"# {prose(masked(_title(evidence, versions)))}",
        prose(_shareable(evidence.finding, evidence)),
        *("## Versions", "\n".join(_version_table(evidence, versions))),
        *("## Model", *_model(evidence)),
        *_inputs(evidence),
        *("## Expected", *_expected(evidence)),
        *("## What came", *_outcome(evidence)),
        *("## To reproduce", *_instructions(evidence, script)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def readme_of_files(evidence: Evidence) -> str:
    """Returns the report for whoever made the file. It has no script, since no fix to a runtime would make one pass."""
    new, old = (prose(masked(name)) for name in evidence.files)
    paragraphs = [
        f"# {new} gives other outputs than {old}",
        prose(_shareable(evidence.finding, evidence)),
        *("## Model", f"This piece was cut from {new}.", *_model(evidence)),
        *_inputs(evidence),
        *(f"## What {old} gives", listing(evidence.expected)),
        *(f"## What {new} gives", *_outcome(evidence)),
        *("## To reproduce", "`suiterun suite.yaml` runs this piece against the outputs that are stored beside it."),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _title(evidence: Evidence, versions: Versions) -> str:
    failure, info = evidence.failure, versions.target
    operators = [name for name in evidence.load.model.facts.operators if name != "Constant"]
    symptom = _SYMPTOMS.get(str(failure.cause), str(failure.cause)) + (f" ({failure.signal})" if failure.signal else "")
    runtime = f"{info.runtime or evidence.load.target.backend} {info.version}".strip()
    return f"{some(operators, 4) or 'Constant'}: {symptom} on {runtime} ({evidence.load.target.name})"


def _version_table(evidence: Evidence, versions: Versions) -> Iterator[str]:
    load, info, facts = evidence.load, versions.target, evidence.load.model.facts
    target = load.target
    settings = {key: target.written[key] for key in _SETTINGS if key in target.written}
    inherited = [name for name in sorted(os.environ) if name.startswith(target.runtime_spec.variables)]
    rows = {
        "Runtime": f"{info.runtime} {info.version}".strip() or f"{target.backend}, which did not give its version",
        "Provider or binding": info.binding,
        "Device": ", ".join(info.devices),
        "Driver": info.driver,
        "Settings": "; ".join(f"{key}: {json.dumps(value, default=str)}" for key, value in settings.items()),
        "Shapes": load.shapes,
        "Variables that were also set": ", ".join(name for name in inherited if name not in target.env),
        "OS": versions.system,
        "Python": versions.python,
        "onnx": onnx.__version__,
        "Opset": ", ".join(f"{domain} {version}" for domain, version in facts.opsets.items()),
        "IR version": str(facts.ir_version),
        "Found by": f"suiterun {suiterun.__version__}",
    }
    yield from ("| | |", "|---|---|")
    yield from (f"| {label} | {prose(masked(value))} |" for label, value in rows.items() if value)


def _model(evidence: Evidence) -> Iterator[str]:
    path, nodes = evidence.folder / "model.onnx", sum(evidence.load.model.facts.operators.values())
    too_large = f"`model.onnx` has {count(nodes, 'node')}, and is not shown here."
    if nodes > _MOST_NODES or path.stat().st_size > _MOST_MODEL_BYTES:
        yield too_large
        return
    model = onnx.load(path, load_external_data=False)
    large = [tensor for tensor in all_tensors(model) if math.prod(tensor.dims) > _MOST_VALUES]
    for tensor in large:
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    try:
        text = onnx.printer.to_text(model)
    except UnicodeDecodeError:  # A string attribute may hold any bytes.
        text = ""
    if not text or len(text) > _MOST_CHARACTERS:
        yield too_large
        return
    yield block(text)
    if large:
        yield f"The values of {count(len(large), 'large tensor')} are left out here; `model.onnx` has them."


def _inputs(evidence: Evidence) -> Iterator[str]:
    runs = evidence.runs
    if not any(feeds for feeds, _ in runs):
        return
    yield "## Inputs"
    if len(runs) > 1:
        yield f"The {len(runs)} data sets run in order, and the last one fails."
    for number, (feeds, _) in list(enumerate(runs))[-_MOST_DATA_SETS:]:
        yield from (f"`test_data_set_{number}`:", listing(feeds))


def _expected(evidence: Evidence) -> Iterator[str]:
    if evidence.failure.cause == "fallback":
        yield "The provider runs the model itself."
    elif evidence.load.target.compile_only:
        yield "The model compiles."
        return
    elif evidence.failure.cause != "mismatch":
        yield "The model loads, and runs to its end."
    if evidence.expected:
        source = evidence.expected_by
        if source:
            optimization = ", with no graph optimization" if source.optimization == "none" else ""
            yield prose(f"From {source.name} (the backend {source.backend}{optimization}):")
        yield listing(evidence.expected)


def _outcome(evidence: Evidence) -> Iterator[str]:
    failure = evidence.failure
    if evidence.got:
        yield listing(evidence.got)
    yield block(_shareable(failure.message, evidence))
    log = _shareable(failure.log, evidence)
    if failure.cause == "crash" and (lines := from_the_reason(log)):
        yield from ("The log, from the line that gives the reason:", block("\n".join(lines[:_LOG_LINES])))
    elif log and log not in failure.message:
        yield from ("The end of the log:", block("\n".join(log.splitlines()[-_LOG_LINES:])))


def _instructions(evidence: Evidence, script: Script | NoScript) -> Iterator[str]:
    if isinstance(script, NoScript):
        yield f"There is no script, because {prose(str(script))}."
    else:
        files = ", ".join(f"`{name}`" for name in ("model.onnx", *script.files))
        yield f"With NumPy and {script.needs} installed, and {files} in one folder:"
        yield block(f"python {SCRIPT}", "sh")
        yield "It was run, and failed as above. It exits with 0 once the fault is fixed."
        if evidence.comes_and_goes:
            yield "The fault does not show every time, so run it several times."
        if names := list(evidence.load.target.variables):
            yield prose(f"It reads these variables from the environment: {', '.join(names)}.")
        if names := [name for name in evidence.load.target.env if name.startswith(("LD_", "PYTHON"))]:
            yield prose(f"These take effect only if they are set before Python starts: {', '.join(names)}.")
    yield "`model.onnx` and `test_data_set_*` are in the layout of ONNX's tests, and `suiterun suite.yaml` runs them."


def listing(values: Values) -> str:
    entries = []
    for name, value in values.items():
        entries.append(f"{name}: {describe(value)}")
        if isinstance(value, np.ndarray):
            entries.append(np.array2string(value, 100, separator=", ", threshold=_MOST_VALUES, floatmode="unique"))
    text = "\n".join(entries)
    return block(text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}\n...")


def _shareable(text: str, evidence: Evidence) -> str:
    """Removes secrets and this machine's folders. Other paths stay, since a tensor's name may look like one."""
    text = re.sub(r"/[^\s'\"]*/(?=site-packages/)", "", masked(text))
    places = {str(evidence.folder): "", sys.prefix: "", os.getcwd(): "", os.path.expanduser("~"): "~/"}
    for place in sorted(places.keys() - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(place)}/", places[place], text)
    return text
