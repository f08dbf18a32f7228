"""Writes `reproduce.py` and its values. The runtime's own lines come from its spec.

The value of a `${VAR}` may be a secret, so the script reads it from the environment.
"""

import itertools
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from suiterun.backends.api import LoadRequest, Unsupported
from suiterun.backends.registry import BUILT_IN
from suiterun.backends.scripting import ScriptParts, ScriptRequest, SourceCode, literal
from suiterun.checks.feeds import sizes_in
from suiterun.redaction import without_url_secrets
from suiterun.spec.loading import LoadSpec
from suiterun.suite.scalars import VARIABLE
from suiterun.suite.targets import SETTING_GROUPS, Target
from suiterun.tensors.raw import Values
from suiterun.tensors.types import Array, describe, name_of
from suiterun.tensors.wire import PLAIN_TYPES
from suiterun.triage.upstream.evidence import Evidence, NoScript
from suiterun.triage.upstream.tolerances import scalars_may_be_vectors, script_tolerances, unordered_axes
from suiterun.workers.offload import HEAVY
from suiterun.workers.requests import cast_for, load_request

SCRIPT, VALUES = "reproduce.py", "values.npz"
# How the lines begin that tell how far the script got, and what it found.
LOADING, RUNNING, FINISHED = "loading the model", "running data set", "every run has finished"
WRONG, FELL_BACK = "WRONG: output", "FALLBACK:"
_CAUSES = ("mismatch", "crash", "run", "load", "unsupported", "timeout", "fallback")


class Script(NamedTuple):
    needs: str  # What to install, beside NumPy.
    files: tuple[str, ...]


class _Session(NamedTuple):
    """The data sets that one load serves. Only `shapes: static` can need more than one load."""

    parts: ScriptParts
    inputs: list[str]
    data_sets: range


def write_script(evidence: Evidence, binding: str, threads: int) -> Script:
    """Writes the script and its values, or raises NoScript and writes nothing."""
    _check_possible(evidence)
    arrays = {key: _storable(value) for key, value in _values(evidence)}
    sessions = list(_sessions(evidence, binding, threads))
    has_text = any(array.dtype.kind == "U" for array in arrays.values())
    lines = [*_opening(evidence, sessions[0].parts, has_text)]
    for session in sessions:
        lines += ["", *_load_and_run(evidence, session)]
    lines += [f'print("{FINISHED}", flush=True)', "", *_verdict(evidence, has_text), ""]
    (evidence.folder / SCRIPT).write_text("\n".join(lines), encoding="ascii")
    np.savez(evidence.folder / VALUES, allow_pickle=False, **arrays)
    parts = sessions[0].parts
    for name, path in parts.helpers.items():
        shutil.copyfile(path, evidence.folder / name)
    return Script(parts.needs, (SCRIPT, VALUES, *parts.helpers))


def _check_possible(evidence: Evidence) -> None:
    if evidence.load.target.backend not in BUILT_IN:
        raise NoScript("the target's backend is a plugin of suiterun")
    if evidence.failure.cause not in _CAUSES:
        raise NoScript(f"a script cannot show a failure of the kind '{evidence.failure.cause}'")
    if evidence.failure.cause == "mismatch" and not evidence.expected:
        raise NoScript("there are no expected outputs")
    for kind in evidence.load.model.facts.outputs.values():
        if kind.wrappers or kind.dtype not in (None, "string", *PLAIN_TYPES):
            raise NoScript(f"a NumPy array cannot hold {kind}")


def _values(evidence: Evidence) -> Iterator[tuple[str, object]]:
    """Yields the values under keys by position, since a tensor's name may not suit an archive."""
    for number, (feeds, _) in enumerate(evidence.runs):
        for index, value in enumerate(cast_for(evidence.load, feeds).values()):
            yield f"input_{number}_{index}", value
    if evidence.failure.cause == "mismatch":
        for index, value in enumerate(evidence.expected.values()):
            yield f"expected_{index}", value


def _storable(value: object) -> Array:
    if not isinstance(value, np.ndarray) or name_of(value.dtype) not in ("string", *PLAIN_TYPES):
        raise NoScript(f"a NumPy array cannot hold {describe(value)}")
    if name_of(value.dtype) != "string":
        return np.asarray(value, order="C")
    if not all(isinstance(text, str) and not text.endswith("\0") for text in value.flat):
        raise NoScript("NumPy can store these strings only as a pickle")
    return value.astype(str)


def _sessions(evidence: Evidence, binding: str, threads: int) -> Iterator[_Session]:
    load, first = evidence.load, 0
    spec, settings = BUILT_IN[load.target.backend], settings_for_script(load.target)

    def loaded_for(feeds: Values) -> tuple[list[str], LoadRequest]:
        return list(feeds), _load_request(load, feeds, threads)

    all_feeds = [cast_for(load, feeds) for feeds, _ in evidence.runs]
    groups = [(key, len(list(group))) for key, group in itertools.groupby(all_feeds, loaded_for)]
    for (inputs, request), count in groups or [(loaded_for({}), 0)]:
        try:
            parts = spec.script_parts(ScriptRequest(settings, request, binding, evidence.failure.cause == "fallback"))
        except Unsupported:
            raise NoScript("it is suiterun that refuses this model, and not the runtime") from None
        yield _Session(parts, inputs, range(first, first + count))
        first += count


def _load_request(load: LoadSpec, feeds: Values, threads: int) -> LoadRequest:
    """What a worker is sent for these inputs."""
    axes = {name: [axis or 0 for axis in kind.shape or ()] for name, kind in load.model.facts.inputs.items()}
    fields = load_request(load, feeds, sizes_in(axes, feeds)[0], threads)
    return LoadRequest(**{name: own for name, own in fields.items() if not name.endswith("_signatures")})


def _opening(evidence: Evidence, parts: ScriptParts, has_text: bool) -> Iterator[str]:
    target, cause = evidence.load.target, evidence.failure.cause
    yield f'"""Reproduces the failure in README.md ({cause}). It exits with 0 only once that is fixed."""'
    yield ""
    if cause == "timeout":
        yield "import faulthandler"
    yield "import os"
    if cause == "fallback":
        yield "import re"
    yield from ("import sys", "")
    variables = {**parts.variables, **target.runtime_spec.environment(target), **settings_for_script(target)["env"]}
    if variables:
        yield from (f"os.environ[{literal(name)}] = {literal(value)}" for name, value in variables.items())
        yield ""
    yield from ("import numpy as np", *parts.imports, "")
    yield "HERE = os.path.dirname(os.path.abspath(__file__))"
    yield 'MODEL = os.path.join(HERE, "model.onnx")'
    yield f'values = np.load(os.path.join(HERE, "{VALUES}"))'
    if has_text:
        yield 'values = {key: item.astype(object) if item.dtype.kind == "U" else item for key, item in values.items()}'


def _load_and_run(evidence: Evidence, session: _Session) -> Iterator[str]:
    limits, is_timed, data_sets = evidence.load.limits, evidence.failure.cause == "timeout", session.data_sets
    yield f'print("{LOADING}", flush=True)'
    if is_timed:
        yield f"faulthandler.dump_traceback_later({limits.load_timeout:g}, exit=True)  # The limit, in seconds."
    yield from session.parts.load
    if evidence.failure.cause == "fallback" or evidence.load.target.compile_only:  # The load shows it.
        return
    yield ""
    yield f"INPUTS = {literal(session.inputs)}"
    yield f"for number in range({f'{data_sets.start}, ' if data_sets.start else ''}{data_sets.stop}):"
    yield f'    print("{RUNNING}", number, flush=True)'
    yield '    feeds = {name: values[f"input_{number}_{index}"] for index, name in enumerate(INPUTS)}'
    if is_timed:
        yield f"    faulthandler.dump_traceback_later({limits.timeout:g}, exit=True)"
    yield f"    outputs = {session.parts.run}"


def _verdict(evidence: Evidence, has_text: bool) -> Iterator[str]:
    if evidence.failure.cause == "mismatch":
        yield from _comparison(evidence, has_text)
    elif evidence.failure.cause == "fallback":
        yield from _placement_check(evidence.load.target.min_offload)
    elif evidence.runs and not evidence.load.target.compile_only:
        yield 'print("expected outputs and no failure, and got", ascii(outputs))'


def _comparison(evidence: Evidence, has_text: bool) -> Iterator[str]:
    chosen, positions = script_tolerances(evidence), list(evidence.expected)
    yield "CHECKS = [  # For each output of the last run: its name, its expected values, rtol and atol."
    for name, (rtol, atol) in chosen.items():
        yield f'    ({literal(name)}, values["expected_{positions.index(name)}"], {rtol:g}, {atol:g}),'
    yield from ("]", "failed = False", "for name, expected, rtol, atol in CHECKS:")
    yield "    got = np.asarray(outputs[name])"
    if has_text:
        yield '    got = got.astype(object) if got.dtype.kind == "U" else got'
    if scalars_may_be_vectors(evidence):
        yield "    if {got.shape, expected.shape} == {(), (1,)}:  # A runtime with no rank 0 gives a scalar as [1]."
        yield "        got = got.reshape(expected.shape)"
    yield '    print(f"{name!a}: expected {expected.dtype}{list(expected.shape)}\\n{expected!a}")'
    yield '    print(f"{name!a}: got {got.dtype}{list(got.shape)}\\n{got!a}")'
    yield "    if (got.dtype, got.shape) != (expected.dtype, expected.shape):"
    yield f'        print(f"{WRONG} {{name!a}} has another type or shape")'
    yield from ("        failed = True", "        continue")
    if axes := unordered_axes(evidence):
        yield f"    if (axis := {literal(axes)}.get(name)) is not None:  # Any order is right."
        yield "        got, expected = np.sort(got, axis), np.sort(expected, axis)"
    yield "    close = np.isclose(got, expected, rtol, atol, equal_nan=True) if atol else got == expected"
    yield "    if not np.all(close):"
    yield f'        print(f"{WRONG} {{name!a}} differs in {{got.size - np.sum(close)}} of {{got.size}} values")'
    yield from ("        failed = True", "sys.exit(1 if failed else 0)")


def _placement_check(least: float | None) -> Iterator[str]:
    yield "left = [(place, name, operator) for place, name, operator in placement if place != provider]"
    yield "taken = len(placement) - len(left)"
    if least is None:
        yield 'print("expected", provider, "to take at least one node, and all of the heavy ones")'
        yield f"if left and (not taken or any(re.search({literal(HEAVY.pattern)}, node[2]) for node in left)):"
    else:
        yield f'print("expected", provider, "to take a share of {least:g} of the nodes")'
        yield f"if taken < {least!r} * len(placement):"
    yield f'    print(f"{FELL_BACK} it took {{taken}} of {{len(placement)}} nodes, and left {{left!a}}")'
    yield "    sys.exit(1)"


def settings_for_script(target: Target) -> dict[str, Any]:
    """Returns a backend's settings. A value that holds a variable becomes an expression that reads it."""
    settings = target.for_backend()
    for group in SETTING_GROUPS:
        written = target.written.get(group, {})
        settings[group] = {key: _reading(written.get(key)) or _plain(value) for key, value in settings[group].items()}
    paths = zip(target.written.get("libraries", target.libraries), target.libraries, strict=True)
    return settings | {"libraries": [_reading(written) or path for written, path in paths]}


def _plain(value: object) -> object:
    return without_url_secrets(value) if isinstance(value, str) else value


def _reading(written: object) -> SourceCode | None:
    if not isinstance(written, str) or not VARIABLE.search(written):
        return None
    terms, position = [], 0
    for found in VARIABLE.finditer(written):
        name, default = map(literal, found.groups())
        read = f"os.environ[{name}]" if found[2] is None else f"(os.environ.get({name}) or {default})"
        terms += [literal(written[position : found.start()]), read]
        position = found.end()
    terms.append(literal(written[position:]))
    return SourceCode(" + ".join(term for term in terms if term != literal("")))
