"""Whether a runtime's error says that it lacks something, as opposed to failing at it."""

import os

from suiterun.plan.jobs import LoadSpec


def means_unsupported(message: str, load: LoadSpec) -> bool:
    """It must say so in its own words, and not by quoting a name out of the model."""

    def has_the_words(text: str) -> bool:
        return any(map(text.lower().__contains__, load.target.runtime_spec.unsupported_words))

    if not has_the_words(message):
        return False
    from suiterun.models.reading import names_in_model  # It imports onnx.

    file = load.model.file
    quotable = [*file.paths(), *file.companions, os.path.dirname(file.path), *names_in_model(file.path)]
    for name in sorted(filter(has_the_words, quotable), key=len, reverse=True):
        message = message.replace(name, "")
    return has_the_words(message)
