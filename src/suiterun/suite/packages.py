"""The entries of a target's `packages`: requirements as pip spells them, and files of packages."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def is_file(entry: str) -> bool:
    return entry.endswith((".whl", ".tar.gz")) and "://" not in entry


def _requirement(entry: str) -> "Requirement | None":
    from packaging.requirements import InvalidRequirement, Requirement  # It is slow to import.

    try:
        return None if is_file(entry) else Requirement(entry)
    except InvalidRequirement:
        return None


def name_in(entry: str) -> str:
    found = _requirement(entry)
    return canonicalize_name(found.name if found else os.path.basename(entry).partition("-")[0])


def is_pinned(entry: str) -> bool:
    """Whether a requirement can only ever mean one release."""
    found = _requirement(entry)
    return found is not None and any(own.operator == "==" and "*" not in own.version for own in found.specifier)


def with_release(entries: Sequence[str], package: str, version: str) -> tuple[str, ...]:
    """Returns the entries with this release in place of whatever they say of the package. Its extras stay."""
    others, extras = [], set[str]()
    for entry in entries:
        found = _requirement(entry)
        if name_in(entry) != canonicalize_name(package):
            others.append(entry)
        elif found:
            extras |= found.extras
    named = f"{package}[{','.join(sorted(extras))}]" if extras else package
    return f"{named}=={version}", *others


def package_mistakes(entries: Sequence[str]) -> Iterator[str]:
    for entry in entries:
        if not (is_file(entry) or _requirement(entry)) or "\n" in entry:
            yield f"packages: '{entry}' is no requirement such as NAME==1.2.0, and no .whl file"
