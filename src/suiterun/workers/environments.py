"""The environments that a target's `packages` stand for. uv makes them, and the cache keeps them."""

import functools
import os
import re
import shutil
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of
from suiterun.suite.packages import is_file, is_pinned, name_in
from suiterun.suite.targets import Target
from suiterun.workers.faults import Fault
from suiterun.workers.programs import run_program

_SECONDS = 3600  # A runtime for GPUs comes with gigabytes of libraries.
#: pip's settings of where packages come from, to uv's variables. uv reads none of pip's.
_FROM_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
}
_UVS_OWN = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")
_NO_SOLUTION = "No solution found"


class Environment(NamedTuple):
    python: str
    variables: dict[str, str]


_made: dict[object, Environment] = {}  # So that all the workers of one run get the same versions.
_making = threading.Lock()


def environment_of(target: Target, cache: Cache, aborted: threading.Event) -> Environment:
    """Returns where a target's workers run. Raises Fault if its packages cannot be installed."""
    if not target.packages:
        return Environment(target.python, {})
    key = cache.scratch, target.packages, target.python, *target.env.items()
    if key not in _made:
        with _making:
            _made[key] = _made.get(key) or Installer(target, cache, aborted).environment()
    return _made[key]


class Installer:
    """Calls uv for one target. Its methods raise Fault, with uv's own reason."""

    def __init__(self, target: Target, cache: Cache, aborted: threading.Event) -> None:
        self._target, self._cache, self._aborted = target, cache, aborted
        self._python = target.python or sys.executable

    def environment(self) -> Environment:
        wanted = [*self._target.packages, "numpy"]
        files = [self._digest(path) for path in wanted if is_file(path)]
        if not all(is_pinned(own) or is_file(own) for own in self._target.packages):
            wanted = self._resolved(wanted)  # Or a nightly build would be tested once, and never again.
        if addresses := [own for own in self._target.packages if "://" in own]:  # What lies there may change too.
            files += self._resolved(addresses, "--no-deps", "--generate-hashes")
        interpreter = os.path.realpath(shutil.which(self._python) or self._python)
        named = sorted(os.path.basename(own) if is_file(own) else own for own in wanted)
        key = digest_of("packages", named, files, ascii(interpreter), sysconfig.get_platform())
        folder = self._cache.folder(key, functools.partial(self._install, wanted))
        # Bytecode goes elsewhere, since the cache makes an entry again if a file was added to it.
        bytecode = self._cache.workspace(digest_of("bytecode", key))
        return Environment(f"{folder}/bin/python", {"PYTHONPYCACHEPREFIX": bytecode})

    def releases(self, package: str, above: str, below: str) -> Iterator[str]:
        """Yields the releases between two versions that suit this machine, the newest first."""
        while True:
            try:
                [pin] = self._resolved([f"{package}>{above},<{below}"], "--no-deps")
            except Fault as fault:
                if _NO_SOLUTION in fault.message:
                    return
                raise
            yield (below := pin.partition("==")[2].partition("+")[0])

    def _digest(self, path: str) -> str:
        if not os.path.isfile(path):
            raise Fault("unavailable", f"cannot install {path}: there is no such file", "start")
        return self._cache.contents.digest(path)

    def _resolved(self, wanted: Sequence[str], *flags: str) -> list[str]:
        pins = self._cache.new_folder() / "pins.txt"
        plain = ("--no-header", "--no-annotate", "--no-strip-extras", "--output-file", str(pins))
        self._uv("pip", "compile", self._listed(wanted), "--python", self._python, *plain, *flags, *self._index.flags)
        return pins.read_text().splitlines()

    def _install(self, wanted: Sequence[str], folder: Path) -> None:
        self._uv("venv", "--relocatable", "--no-project", "--allow-existing", "--python", self._python, str(folder))
        into = ("--python", f"{folder}/bin/python", "--link-mode", "copy")
        install = functools.partial(self._uv, "pip", "install", *into, *self._index.flags, "--requirements")
        # A runtime that was built before NumPy 2 fails with it, and does not say so. A later one takes either.
        if not any(name_in(own) == "numpy" for own in self._target.packages):
            others = [own for own in wanted if name_in(own) != "numpy"]
            try:
                return install(self._listed([*others, "numpy<2"]), "--only-binary", "numpy")
            except Fault as fault:
                if _NO_SOLUTION not in fault.message:
                    raise
        return install(self._listed(wanted))

    def _listed(self, wanted: Sequence[str]) -> str:
        """Writes requirements to a file, since a command line would show an address's password to every user."""
        path = self._cache.new_folder() / "requirements.in"
        path.write_text("".join(f"{Path(own).as_uri() if is_file(own) else own}\n" for own in wanted))
        path.chmod(0o600)
        return str(path)

    def _uv(self, *arguments: str) -> None:
        variables = {"UV_PYTHON_DOWNLOADS": "never"} | self._index.variables | self._target.env
        ending = run_program(_uv_program(), ("--quiet", *arguments), variables, _SECONDS, self._aborted)
        if ending.status != 0:
            reason = " ".join(ending.printed.removeprefix("error: ").split()) or "uv did not finish"
            raise Fault("unavailable", f"cannot install {', '.join(self._target.packages)}: {reason}", "start")

    @functools.cached_property
    def _index(self) -> "_Index":
        if any(name in os.environ or name in self._target.env for name in _UVS_OWN):
            return _Index({}, ())
        # Without pip, its variables still count. Ignoring them would fetch a private package's name from strangers.
        listing = run_program("", ("-m", "pip", "config", "list"), self._target.env, 60, self._aborted).printed
        return index_from_pip(listing, dict(os.environ) | self._target.env)


class _Index(NamedTuple):
    variables: dict[str, str]
    flags: tuple[str, ...]


def index_from_pip(listing: str, variables: dict[str, str]) -> _Index:
    """Turns what `pip config list` prints, and pip's variables, into the same settings for uv."""
    settings = dict(re.findall(r"^(?:global|install)\.([\w-]+)='(.*)'$", listing, re.MULTILINE))
    settings |= {name[4:].lower().replace("_", "-"): own for name, own in variables.items() if name.startswith("PIP_")}
    found = {}
    for key, name in _FROM_PIP.items():
        entries = settings.get(key, "").replace("\\n", " ").split()
        if entries := [own for own in entries if key != "find-links" or "://" in own or os.path.exists(own)]:
            found[name] = ("," if key == "find-links" else " ").join(entries)
    if "UV_EXTRA_INDEX_URL" in found:
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip takes the best release of all its indexes.
    if settings.get("cert"):
        found["SSL_CERT_FILE"] = settings["cert"]
    is_offline = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return _Index({name: own for name, own in found.items() if name not in variables}, ("--no-index",) * is_offline)


def _uv_program() -> str:
    if found := shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])):
        return found
    raise Fault("unavailable", "`packages` needs uv: install suiterun with its extra `packages`", "start")
