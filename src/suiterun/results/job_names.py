"""The names that Jenkins gives jobs, and patterns that choose jobs by those or by their ids."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import xxhash

from suiterun import globs

_JENKINS_REPLACES = re.compile(r"[\x00-\x20\x7f\"#%/:<>?\[\\\]^`{|}.]")


def class_names(suite: str, models: Iterable[str]) -> dict[str, str]:
    """Returns each model's class in JUnit. Jenkins splits it at its last dot, and ignores punctuation in it."""
    keys = {model: _JENKINS_REPLACES.sub("_", model) for model in models}
    uses = Counter(keys.values())
    return {
        model: f"{suite}.{model.replace('.', '_')}"
        + (f"-{xxhash.xxh32_hexdigest(model.encode())}" if uses[key] > 1 and key != model else "")
        for model, key in keys.items()
    }


def is_jenkins_name(pattern: str, suite: str) -> bool:
    """A test's name, TARGET[CASE], perhaps after its class; or a class, SUITE.MODEL."""
    is_test = pattern.endswith("]") and "[" in pattern and "::" not in pattern.partition("[")[0]
    return is_test or (pattern.startswith(f"{suite}.") and "::" not in pattern and not globs.is_glob(pattern))


def matcher(patterns: Sequence[str], suite: str, models: Iterable[str]) -> Callable[[str], bool]:
    by_id, names = globs.any_of(patterns), [pattern for pattern in patterns if is_jenkins_name(pattern, suite)]
    if not names:
        return by_id
    by_name, classes = globs.any_of(name.replace("[", "[[]") for name in names), class_names(suite, models)

    def is_wanted(job: str) -> bool:
        model, target, case = job.split("::", 2)
        whole, test = classes.get(model, ""), f"{target}[{case}]"
        shown = whole, test, f"{whole}.{test}", f"{whole.removeprefix(f'{suite}.')}.{test}"
        return by_id(job) or any(map(by_name, shown))

    return is_wanted
