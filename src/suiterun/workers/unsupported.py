"""Whether a runtime's error says that it lacks something, as opposed to failing at it."""

import os
from contextlib import suppress

from suiterun.errors import InputError
from suiterun.models.outlines import outline_of
from suiterun.plan.jobs import LoadSpec
from suiterun.storage.files import read_bytes, read_if_small

_WORTH_A_SEARCH = 1 << 20


def means_unsupported(message: str, load: LoadSpec) -> bool:
    """It must say so in its own words, and not by quoting a name out of the model."""

    lowered = message.lower()
    if not (said := [words for words in load.target.runtime_spec.unsupported_words if words in lowered]):
        return False

    def has_the_words(text: str) -> bool:
        return any(map(text.lower().__contains__, said))

    file = load.model.file
    quotable = [*file.paths(), *file.companions, os.path.dirname(file.path)]
    content = None
    with suppress(OSError):
        content = read_if_small(file.path)
        if content is None and os.path.getsize(file.path) < _WORTH_A_SEARCH:
            content = read_bytes(file.path)
    if content is None or has_the_words(content.decode("latin-1")):  # Searching is far quicker than parsing.
        with suppress(OSError, InputError):
            quotable += outline_of(load.model).names()
    for name in sorted(filter(has_the_words, quotable), key=len, reverse=True):
        message = message.replace(name, "")
    return has_the_words(message)
