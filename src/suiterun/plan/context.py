"""What planning shares across models: the suite, the files that it has opened, and what it has to say."""

import functools
import os

from suiterun.compare.tolerance import Tolerance
from suiterun.errors import InputError, Place, unknown
from suiterun.graph.facts import Model
from suiterun.graph.opening import open_model
from suiterun.results.warnings import TypedWarning
from suiterun.sources.downloads import SCHEMES
from suiterun.sources.finding import find_members
from suiterun.sources.local import Found, Member
from suiterun.storage.cache import Cache
from suiterun.suite import scalars
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.key_table import Placed
from suiterun.suite.keys import FileKeys
from suiterun.suite.loader import Suite
from suiterun.suite.targets import Target, as_reference


class Context:
    def __init__(self, suite: Suite, cache: Cache, recording: bool, publishes_samples: bool = False) -> None:
        self.suite, self.cache, self.recording, self.publishes_samples = suite, cache, recording, publishes_samples
        self.diagnostics = Diagnostics(suite.problems)
        self.remarks: dict[TypedWarning, None] = {}  # Mostly on what the user supplied and the plan does not use.
        self.general_tolerances: dict[object, Tolerance] = {}  # By all that they follow from.
        self._open = functools.cache(functools.partial(open_model, cache=cache, with_outline=True))
        self.as_reference = functools.cache(lambda name: as_reference(suite.targets[name]))

    def remark(self, *texts: str) -> None:
        for text in texts:
            self.remarks[TypedWarning("unused", text.encode(errors="backslashreplace").decode())] = None

    def open_model(self, path: str) -> Model:
        # A text model is converted to a new file, so two spellings of its path must meet here to be seen as one.
        return self._open(os.path.realpath(path) if path.endswith(".onnxtxt") else path)

    def target(self, name: str, place: Place, also: tuple[str, ...] = ()) -> Target | None:
        if name not in self.suite.targets and name not in also:
            self.diagnostics.add(place, unknown("target", name, [*self.suite.targets, *also]))
        return self.suite.targets.get(name)

    def running_target(self, name: str, place: Place, also: tuple[str, ...] = ()) -> Target | None:
        """Returns a target whose answers or times are needed."""
        if (target := self.target(name, place, also)) and target.compile_only:
            self.diagnostics.add(place, f"{name} is `compile_only`, so it has no answers to compare with")
        return target

    def find(self, source: FileKeys, key: str = "path") -> Found:
        location, sha256 = self.diagnostics.locate(key, source.path), source.sha256
        is_download = location.startswith(SCHEMES)
        if is_download and not sha256:
            self.diagnostics.add(source.path.place, f"{key}: a download needs its `sha256`")
            raise Reported
        checksum = sha256.value if sha256 else None
        found = find_members(location, checksum, self.cache, scalars.folder_of(source.path.place))
        if sha256 and checksum and not is_download and not source.sha256_is_inherited:
            self._check_sum(location, found.members[0], sha256)
        return found

    def _check_sum(self, location: str, member: Member, sha256: Placed[str]) -> None:
        if os.path.isdir(location) or member.relative:
            self.remark(f"{sha256.place}: `sha256` is not checked, because {location} is not one file")
        elif os.path.isfile(member.path):
            actual = self.cache.checksum(member.path, "sha256")
            if actual != sha256.value.lower():
                raise InputError(f"{sha256.place}: {location} is not the file that `sha256` names: its own is {actual}")

    def one_model(self, source: FileKeys, key: str = "path") -> Model:
        members = self.find(source, key).members
        if len(members) > 1:
            raise InputError(f"{source.path.value} holds {len(members)} models, where one is needed")
        return self.open_model(members[0].path)
