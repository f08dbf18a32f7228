"""Targets: those that the runtimes' specs bring, and a suite's own."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from suiterun.backends import registry
from suiterun.backends.spec import RUNTIME_KEYS, Spec, TargetSettings
from suiterun.errors import COMMAND_LINE, Place, Problem, unknown
from suiterun.redaction import keep_secret, secrets_in, without_url_secrets
from suiterun.storage.files import digest_of
from suiterun.suite import scalars
from suiterun.suite.document import Mapping, placed, plain, text
from suiterun.suite.packages import is_file, package_mistakes

#: The keys that hold settings for the runtime. Their values may be secret.
SETTING_GROUPS = ("options", "session", "env")
_NOT_IN_REPRODUCERS = ("tolerance", "optional", "devices", "against")
_MERGED_BY_KEY = (*SETTING_GROUPS, "tolerance")


@dataclass(frozen=True, kw_only=True)
class Target(TargetSettings):
    name: str
    devices: tuple[int, ...] | None = None
    jobs_per_device: int = 1
    optional: bool = False
    against: str = ""  # The name of its baseline.
    unset: str = ""  # Why it is unavailable, if a variable that it needs is not set.
    #: Its keys for a reproducer's suite, with variables unexpanded and URLs masked, so that no secret reaches one.
    written: dict[str, Any] = field(default_factory=dict)
    #: The values of the variables in its settings and libraries. A cluster's node has them only from here.
    variables: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # As `secrets_in` gives them.
    #: Of what the suite writes, less paths: agents have different workspaces, and the runtime's build is checked apart.
    digest: str = ""

    @property
    def may_load_early(self) -> bool:
        """Whether its next model may compile while the last one runs. An engine that is kept is built undisturbed."""
        return self.runtime_spec.compiles(self) and not self.engine_cache and "jobs_per_device" not in self.written

    @property
    def runtime_spec(self) -> Spec:
        return registry.spec_for(self.backend)


def as_reference(target: Target) -> Target:
    """Returns the target as a reference. That is the same object, unless its runtime must be told of that role."""
    spec = registry.BUILT_IN.get(target.backend)
    return (
        replace(target, options={**target.options, **spec.reference_options})
        if spec and spec.reference_options
        else target
    )


def built_in_targets() -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for backend, spec in registry.all_specs().items():
        for name, keys in spec.targets.items():
            found.setdefault(name, {"backend": backend, **keys})
    return found


def usual_name(name: str) -> str:
    """Returns suiterun's name for a target that another runner calls `name`."""
    return next((spec.aliases[name] for spec in registry.BUILT_IN.values() if name in spec.aliases), name)


def merge_target(built_in: dict[str, Any] | None, layers: list[Mapping]) -> Mapping:
    """A target's keys, over those of the built-in one of its name, unless they choose another backend."""
    merged = Mapping(layers[0].place if layers else COMMAND_LINE)
    if built_in and not any(_chooses_another(layer, built_in["backend"]) for layer in layers):
        merged.take_from(placed(built_in, COMMAND_LINE))
    for layer in layers:
        if layer.get("tolerance") == "measured":  # So that it merges as the mapping that it stands for.
            layer["tolerance"] = placed({"measured": 1}, layer.places["tolerance"])
        earlier = {key: merged[key] for key in _MERGED_BY_KEY if key in merged}
        merged.take_from(layer)
        for key in earlier.keys() & layer.keys():
            merged[key] = Mapping(layer[key].place)
            merged[key].take_from(earlier[key])
            merged[key].take_from(layer[key])
    return merged


def _chooses_another(keys: Mapping, backend: str) -> bool:
    """Whether a target's keys name another backend, or imply one by a key that this one does not take."""
    taken = registry.spec_for(backend).keys
    foreign = (
        spec.implied_by for spec in registry.BUILT_IN.values() if taken is not None and spec.implied_by not in taken
    )
    return bool(keys["backend"] != backend) if "backend" in keys else any(key in keys for key in foreign)


def build_target(name: str, keys: Mapping) -> Target:
    fields = plain({key: value for key, value in keys.items() if key != "tolerance"})
    implied = (backend for backend, spec in registry.BUILT_IN.items() if spec.implied_by in keys)
    fields["backend"] = text(keys.get("backend", next(implied, "")))
    for spec in registry.BUILT_IN.values() if "provider" in keys else ():
        fields["provider"] = spec.usual_provider(fields["provider"])
    fields["against"] = text(keys.get("against", ""))
    fields |= {"libraries": (), "packages": (), "devices": tuple(fields["devices"]) if "devices" in keys else None}
    written = {key: plain(value) for key, value in keys.items() if key not in _NOT_IN_REPRODUCERS}
    try:
        _expand(keys, fields, written)
    except scalars.UnsetVariable as unset:
        fields |= {"unset": str(unset), "env": {}}
    pathless = {key: value for key, value in written.items() if key not in ("python", "libraries")}
    pathless |= {key: plain(keys[key]) for key in ("backend", "packages") if key in keys}
    digest = digest_of(name, pathless, plain(keys.get("tolerance")))
    fields |= _private_parts(written, fields)
    keep_secret(fields["secrets"])
    written |= {group: _publishable(written[group]) for group in SETTING_GROUPS if group in written}
    target = Target(name=name, written=written, digest=digest, **fields)
    return target if "vendor" in keys else replace(target, vendor=target.runtime_spec.vendor(target))


def _expand(keys: Mapping, fields: dict[str, Any], written: dict[str, Any]) -> None:
    fields["env"] = {key: scalars.expand(text(value)) for key, value in keys.get("env", {}).items()}
    for group in ("options", "session"):
        fields[group] = {
            key: scalars.expand(value) if isinstance(value, str) else value
            for key, value in fields.get(group, {}).items()
        }
    fields["python"] = scalars.expand(keys.get("python", ""))
    if "/" in fields["python"]:  # A bare name is looked up on PATH. Links are kept: they select the environment.
        fields["python"] = scalars.locate(keys["python"], keys.places["python"])
        written["python"] = _portable(keys["python"], fields["python"])
    if registry.plugin_file(fields["backend"]):
        fields["backend"] = scalars.locate(keys["backend"], keys.places["backend"])
        written["backend"] = _portable(keys["backend"], fields["backend"])
    if "packages" in keys:
        entries, place = (
            [keys["packages"]] if isinstance(keys["packages"], str) else keys["packages"],
            keys.places["packages"],
        )
        expanded = [scalars.expand(entry).strip() for entry in entries]
        fields["packages"] = tuple(scalars.locate(own, place) if is_file(own) else own for own in expanded)
        written["packages"] = [
            _portable(entry, own) if is_file(own) else without_url_secrets(entry)
            for entry, own in zip(entries, fields["packages"], strict=True)
        ]
    if "libraries" in keys:
        fields["libraries"] = tuple(scalars.locate(path, keys.places["libraries"]) for path in keys["libraries"])
        written["libraries"] = list(map(_portable, keys["libraries"], fields["libraries"]))


def _private_parts(written: dict[str, Any], fields: dict[str, Any]) -> dict[str, dict[str, str]]:
    def settings(keys: dict[str, Any]) -> str:
        return "\n".join(str(value) for group in SETTING_GROUPS for value in keys.get(group, {}).values())

    variables = scalars.variables_in(settings(written))
    in_libraries = scalars.variables_in("\n".join(written.get("libraries", ())))
    addresses = [own for own in written.get("packages", ()) if "://" in own]
    private = variables | scalars.variables_in("\n".join(addresses))
    return {
        "variables": variables | in_libraries,
        "secrets": secrets_in([settings(fields), *fields["packages"]], private),
    }


def _publishable(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: without_url_secrets(value) if isinstance(value, str) else value for key, value in settings.items()}


def _portable(as_written: str, located: str) -> str:
    return as_written if os.path.isabs(scalars.expand(as_written)) else located


def target_problems(target: Target, keys: Mapping) -> Iterator[Problem]:
    for key, message in _mistakes(target, keys):
        yield Problem(keys.places.get(key, keys.place), f"target '{target.name}': {message}")
    if (offered := target.runtime_spec.options) is not None:
        places: dict[str, Place] = keys["options"].places if "options" in keys else {}
        for option in target.options.keys() - offered:
            yield Problem(places[option], unknown(f"{target.backend} option", option, offered))


def baseline_mistakes(name: str, targets: dict[str, Target]) -> Iterator[str]:
    chain = [name]
    while (baseline := targets[chain[-1]].against) in targets and baseline not in chain:
        chain.append(baseline)
    if baseline == name:
        yield f"`against` leads back to it, so no failure could be red: {' against '.join([*chain, name])}"
    elif baseline and len(chain) == 1:
        yield f"against: {unknown('target', baseline, targets)}"
    elif len(chain) > 1 and targets[name].compile_only != targets[chain[1]].compile_only:
        yield f"against: of {name} and {chain[1]}, only one is `compile_only`, so they have no job in common"


def _mistakes(target: Target, keys: Mapping) -> Iterator[tuple[str, str]]:
    backend, spec = target.backend, target.runtime_spec
    if not backend:  # Guessing the CPU would turn the misspelt name of a GPU's target green.
        if "backend" not in keys.places:
            yield "", f"needs a `backend`, or a built-in name ({unknown('target', target.name, built_in_targets())})"
        return
    built_in = registry.BUILT_IN.get(backend)
    has_own_python = "python" in keys or "packages" in keys
    if file := registry.plugin_file(backend):
        if not (target.unset or os.path.isfile(file)):
            yield "backend", f"there is no file {file}"
    elif backend.endswith(".py"):
        yield "backend", f"name the class in that file too, as in {backend}:MyBackend"
    elif not (built_in or has_own_python) and backend not in (names := registry.backend_names()):
        yield "backend", unknown("backend", backend, names)
    yield from (("packages", words) for words in package_mistakes(target.packages))
    for key in RUNTIME_KEYS:
        if key in keys and spec.keys is not None and key not in spec.keys:
            owner = next(name for name, other in registry.BUILT_IN.items() if key in (other.keys or ()))
            yield key, f"`{key}` is for the {owner} backend, not {backend}"
    yield from spec.mistakes(target)
    if target.compile_only and not spec.compiles(target):
        runtime = built_in.runtime_name(target) if built_in else backend
        yield "compile_only", f"`compile_only` is for a runtime that compiles for shapes, which {runtime} does not"
    if target.compile_only and target.engine_cache:
        yield "engine_cache", "with `engine_cache`, a `compile_only` target would pass without compiling"
    if (offered := spec.precisions(target)) is not None and target.precision not in offered:
        runtime = built_in.runtime_name(target) if built_in else backend
        yield (
            "precision",
            f"{runtime} offers {', '.join(offered)}, not {target.precision}; suiterun never converts a model",
        )


def unchecked_keys(target: Target) -> str | None:
    """A warning for a plugin's target, about the keys that no spec vouches for."""
    spec, keys = target.runtime_spec, []
    if spec.keys is None:
        keys += [key for key in RUNTIME_KEYS if key in target.written]
    if spec.precisions(target) is None and "precision" in target.written:
        keys.append("precision")
    if spec.options is None:
        keys += [f"options.{key}" for key in target.options]
    if target.backend in registry.BUILT_IN or not keys:
        return None
    return (
        f"target '{target.name}': only the backend {target.backend} can check {', '.join(keys)}; "
        "a run warns of those that it makes no use of"
    )
