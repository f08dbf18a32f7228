"""A suite file and its includes, as one Suite."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suiterun import limits
from suiterun.errors import COMMAND_LINE, Place, Problem, SuiteError, UsageError
from suiterun.redaction import make_public, without_url_secrets
from suiterun.suite import document, scalars
from suiterun.suite.document import Listing, Mapping, placed, text
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import EVERY_MODEL, ModelKeys, ToleranceKeys, read_model_keys, read_target_tolerance
from suiterun.suite.known import KnownByOp, KnownFailure, KnownFailures, build_known
from suiterun.suite.schema import check_and_prune
from suiterun.suite.targets import (
    Target,
    baseline_mistakes,
    build_target,
    built_in_targets,
    merge_target,
    target_problems,
)


@dataclass(frozen=True)
class Suite:
    """A suite as it was read. Model keys stay in layers, because planning merges them for each member and target."""

    name: str
    targets: dict[str, Target]  # The built-in ones too.
    declared: list[str]
    target_tolerances: dict[str, ToleranceKeys]
    defaults: list[ModelKeys]
    models: dict[str, list[ModelKeys]]
    known: KnownFailures
    problems: list[Problem]  # Planning adds its own, so that all are reported in one go.

    def with_baselines(self, names: Sequence[str]) -> list[str]:
        """Returns these targets, and then those that they are `against`, directly or not."""
        found = list(names)
        for name in found:
            if (target := self.targets.get(name)) and target.against in self.targets and target.against not in found:
                found.append(target.against)
        return found


@dataclass
class _Reading:
    problems: list[Problem] = field(default_factory=list)
    targets: dict[str, list[Mapping]] = field(default_factory=lambda: defaultdict(list))
    models: dict[str, list[Mapping]] = field(default_factory=lambda: defaultdict(list))
    defaults: list[Mapping] = field(default_factory=list)
    known: list[KnownFailure | KnownByOp] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)

    def add(self, content: Any, place: Place, trail: tuple[str, ...]) -> None:
        if not isinstance(content, Mapping):
            raise SuiteError([Problem(place, "a suite is a mapping, with at least `models:`")])
        check_and_prune(content, self.problems)
        includes = content.get("include", [])
        for written in [includes] if isinstance(includes, str) else includes:
            self._include(written, content.places["include"], trail)
        for section, layers in (("targets", self.targets), ("models", self.models)):
            for name, where in content[section].places.items() if section in content else ():
                if "::" in name or not name:
                    self.problems.append(Problem(where, f"the name '{name}' is empty or holds '::', as job ids do"))
                layer = Mapping(where)
                layer.take_from(content[section].get(name) or Mapping(where))
                if name not in content[section]:  # Invalid and reported: ask nothing more of it.
                    layer.places.update(path=where, backend=where)
                layers[name].append(layer)
        if "fail_on" in content:  # It holds for the run's own warnings too, so people write it at the top.
            self.defaults.append(layer := Mapping(content.places["fail_on"]))
            layer.put("fail_on", content["fail_on"], layer.place)
        if "defaults" in content:
            self.defaults.append(content["defaults"])
        known = content.get("known_failures", [])
        for item in [known] if isinstance(known, str) else known:
            entries = self._known_file(item, content.places["known_failures"]) if isinstance(item, str) else [item]
            self.known += [build_known(entry, self.problems) for entry in entries]

    def _path(self, written: str, place: Place) -> str | None:
        try:
            path = scalars.locate(written, place)
        except scalars.UnsetVariable as unset:
            self.problems.append(Problem(place, str(unset)))
            return None
        if not os.path.isfile(path):
            self.problems.append(Problem(place, f"there is no file {path}"))
            return None
        return path if os.path.isabs(place.file) else os.path.relpath(path)

    def _include(self, written: str, place: Place, trail: tuple[str, ...]) -> None:
        if (path := self._path(written, place)) is None:
            return
        real = os.path.realpath(path)
        if real in trail:
            self.problems.append(Problem(place, f"include: {written} includes itself, in a cycle"))
        elif len(trail) > limits.NESTING:
            self.problems.append(Problem(place, f"includes go deeper than the nesting limit of {limits.NESTING}"))
        elif real not in self.seen:
            self.seen.add(real)
            self.add(document.read(path, self.problems), Place(path, 1), (*trail, real))

    def _known_file(self, written: str, place: Place) -> list[Mapping]:
        if (path := self._path(written, place)) is None:
            return []
        entries = document.read(path, self.problems) or Listing(Place(path, 1))
        if not isinstance(entries, Listing) or any(isinstance(entry, str) for entry in entries):
            self.problems.append(Problem(Place(path, 1), "expected a list of known failures"))
            return []
        wrapper = Mapping(entries.place)
        wrapper.put("known_failures", entries, entries.place)
        check_and_prune(wrapper, self.problems)
        return list(wrapper.get("known_failures", []))


def load_suite(path: str) -> Suite:
    problems: list[Problem] = []
    content = document.read(path, problems)
    return build_suite(content, Place(path, 1), Path(path).stem, problems)


def build_suite(content: Any, place: Place, default_name: str, problems: list[Problem]) -> Suite:
    reading = _Reading(problems)
    try:
        reading.add(content, place, (os.path.realpath(place.file),))
    except SuiteError as error:
        raise SuiteError([*problems, *error.problems]) from None
    if not reading.models and not problems:
        problems.append(Problem(place, "the suite has no `models`"))
    built_in = built_in_targets()
    targets, tolerances = {}, {}
    for name in dict.fromkeys([*built_in, *reading.targets]):
        keys = merge_target(built_in.get(name), reading.targets.get(name, []))
        targets[name] = build_target(name, keys)
        if name in reading.targets:
            problems += target_problems(targets[name], keys)
        if "tolerance" in keys:
            tolerances[name] = read_target_tolerance(keys)
    for name, layers in reading.targets.items():
        places = [layer.places["against"] for layer in layers if "against" in layer]
        problems += [Problem(places[-1], f"target '{name}': {words}") for words in baseline_mistakes(name, targets)]
    suite_name = text(content.get("name", default_name))
    make_public([suite_name, *targets, *reading.models])
    return Suite(
        name=suite_name,
        targets=targets,
        declared=list(reading.targets),
        target_tolerances=tolerances,
        defaults=_read_layers(reading.defaults, EVERY_MODEL),
        models={name: _read_layers(layers, name) for name, layers in reading.models.items()},
        known=KnownFailures(reading.known),
        problems=problems,
    )


def _read_layers(layers: list[Mapping], scope: str) -> list[ModelKeys]:
    return [read_model_keys(Placed(keys, keys.place, scope)) for keys in layers]


def suite_of_models(sources: Sequence[str], targets: Sequence[str]) -> Suite:
    """The suite that models on the command line stand for. With none, it still has the built-in targets."""
    models = {name: {"path": source} for name, source in model_names(sources).items()}
    content = placed({"defaults": {"targets": list(targets)}, "models": models}, COMMAND_LINE)
    return build_suite(content, COMMAND_LINE, next(iter(models), ""), [])


def model_names(sources: Sequence[str], by_folder: bool = False) -> dict[str, str]:
    """Returns a distinct name for each source. With `by_folder`, a file called `model` takes its folder's name."""
    names: dict[str, str] = {}
    for source in sources:
        if (shown := source.encode(errors="backslashreplace").decode()) != source:
            raise UsageError(f"the name {shown} is not UTF-8, which a job's id must be; rename it")
        if source.startswith("hf://") and source.count("/") > 3:
            stem = source.split("/")[3].partition("@")[0]  # The repository's name.
        elif source.startswith("random://"):
            stem = "random"
        else:
            path = Path(without_url_secrets(source) if "://" in source else os.path.abspath(source))
            folders = (folder.name for folder in path.parents if folder.name != "onnx")
            stem = (by_folder and path.stem == "model" and "://" not in source and next(folders, "")) or path.stem
        stem = stem.replace("::", "_").encode(errors="replace").decode() or "model"
        names[stem if stem not in names else f"{stem}-{len(names) + 1}"] = source
    return names
