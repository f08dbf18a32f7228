"""Writes the lines of a gate that are the user's to fill in: the samples, and the limits on the loss."""

import os
from collections.abc import Iterator
from contextlib import suppress

from suiterun.errors import InputError
from suiterun.graph import decoders
from suiterun.graph.facts import Facts
from suiterun.samples import labels, preprocessor, tokenizer
from suiterun.sources.downloads import if_present
from suiterun.storage.cache import Cache
from suiterun.suite.document import quoted


def gate_lines(paths: list[str], facts: Facts, cache: Cache) -> Iterator[str]:
    """Yields comments for the model whose new and old file are at these paths."""
    measures = _measures_for(facts)
    yield "# As it stands, this proves that both files are one network, and reports the loss on generated inputs."
    yield "# YOURS TO SET: real samples, and how much may be lost on them. Run it once to see the figures."
    yield f"# samples: {_samples(paths, facts, 'agree' in measures and 'perplexity' not in measures, cache)}"
    yield "# tolerance:"
    yield from (f"#   {key}: {limit}   # {meaning}" for key, (limit, meaning) in measures.items())
    yield "# benchmark: {max_slowdown: 1.1}   # against the old file"


def _measures_for(facts: Facts) -> dict[str, tuple[float, str]]:
    """Chooses the measures that fit the outputs, each with a usual limit."""
    name = decoders.SCORES if decoders.SCORES in facts.outputs else next(iter(facts.outputs))
    shape = facts.outputs[name].shape or ()
    divergence = {"kl": (0.1, "the most that its probabilities may differ, in nats")}
    if decoders.takes_and_gives_tokens(facts) and (decoders.usual_carry(facts) or _is_vocabulary(shape, facts)):
        return divergence | {"perplexity": (1.1, "the most, as a share of the old file's")}
    if len(shape) == 1 or shape[1:] == (1,):
        return {"rank_correlation": (0.98, "the least, between the two files' orders of the samples")}
    if any(word in name.lower() for word in ("logit", "score", "prob", "class")):
        return {"agree": (0.98, "the least share in which both pick the same class")} | divergence
    return {"mean_cosine": (0.99, "the least, between the two files' vectors")}


def _is_vocabulary(shape: tuple[int | str | None, ...], facts: Facts) -> bool:
    return len(shape) == 3 and shape[-1] == facts.table_sizes.get(decoders.TOKENS)


def _samples(paths: list[str], facts: Facts, has_classes: bool, cache: Cache) -> str:
    classes = _classes(paths, cache) if has_classes else ""
    if decoders.TOKENS in facts.required:
        named = quoted(_beside(paths, tokenizer.FILE_NAME, cache) or f"YOUR-{tokenizer.FILE_NAME}")
        is_ranker = "rank_correlation" in _measures_for(facts)
        columns = "[query, passage]" if is_ranker else "text" + (f", label: label{classes}" if has_classes else "")
        return f"{{table: YOURS.csv, text: {columns}, tokenizer: {named}, batch: 8}}"
    if any(len(facts.inputs[name].shape or ()) == 4 for name in facts.required):
        found = _beside(paths, preprocessor.FILE_NAME, cache)
        scaling = f"preprocessor: {quoted(found)}" if found else "mean: 0, std: 1"
        return f"{{images: YOUR-FOLDER, {scaling}{f', labels: folders{classes}' if has_classes else ''}}}"
    return "{file: YOURS.npz}"


def _classes(paths: list[str], cache: Cache) -> str:
    found = _beside(paths, "config.json", cache)
    with suppress(InputError):
        if found and labels.classes_in(if_present(found, cache) or "" if found.startswith("hf://") else found):
            return f", classes: {quoted(found)}"
    return ""


def _beside(paths: list[str], name: str, cache: Cache) -> str | None:
    """Finds a file beside either model, or one folder up, as it is where the models are in `onnx/`."""
    folders = [os.path.dirname(path) for path in paths if path.startswith("hf://") or "://" not in path]
    for folder in [*folders, *(os.path.dirname(own) for own in folders if os.path.basename(own) == "onnx")]:
        path = f"{folder}/{name}"
        with suppress(InputError):
            if if_present(path, cache) if path.startswith("hf://") else os.path.isfile(path):
                return path
    return None
