"""`samples`: finds their files, fits them to the model's inputs, and checks all of them."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from suiterun import globs, limits
from suiterun.errors import InputError, count, some, unknown
from suiterun.graph.decoders import PACKING_ATTENTION, POSITIONS
from suiterun.graph.facts import Facts
from suiterun.inputs.rules import image_format
from suiterun.results.records import WarningKind
from suiterun.results.warnings import TypedWarning, of_kind
from suiterun.samples import pictures
from suiterun.samples.arrays import Arrays, SavedInputs
from suiterun.samples.batches import PADDING_MASK, Survey, survey
from suiterun.samples.labels import Classes, classes_in, read_labels
from suiterun.samples.preprocessor import FILE_NAME, read_preprocessor
from suiterun.samples.table_text import TableText
from suiterun.samples.text import TABLE_SUFFIXES, Text, find_tokenizer, hides_padding, text_inputs
from suiterun.samples.tokenizer import Truncation, read_settings
from suiterun.sources.datasets import natural_key
from suiterun.sources.downloads import from_hub
from suiterun.spec.inputs import InputRule, Padding, SampleSet, SampleSource
from suiterun.spec.space import Dimension
from suiterun.storage.cache import Cache
from suiterun.storage.files import File
from suiterun.suite import scalars
from suiterun.suite.diagnostics import Diagnostics, Reported
from suiterun.suite.keys import EVERY_MODEL, ModelSettings, SampleKeys

_KINDS = ("file", "images", "text", "table")
_CACHES_DIFFER = f"only one of the two files has {PACKING_ATTENTION}, so no padding suits both of their caches"


class InputsToFill(NamedTuple):
    """What the samples must fit."""

    rules: dict[str, InputRule]
    declared: dict[str, Dimension]  # By `dims`.
    models: list[Facts]  # The reference's first.
    carried: list[str]
    decodes: bool


class Sampled(NamedTuple):
    samples: SampleSet
    spans: dict[str, Dimension]
    warnings: list[TypedWarning]
    is_published: bool


def plan_samples(
    settings: ModelSettings, inputs: InputsToFill, cache: Cache, diagnostics: Diagnostics, publishes: bool
) -> Sampled:
    """Finds and checks a model's samples.

    Whatever is wrong with them is a mistake in the suite, and raises Reported.
    """
    keys = settings.samples
    assert keys
    if not keys.is_whole:
        raise Reported
    try:
        return _Sampling(keys, settings, inputs, cache, diagnostics, publishes).plan()
    except (InputError, OSError) as error:
        words = f"cannot read {error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
        diagnostics.add(settings.place_of("samples"), f"samples: {words}".encode(errors="backslashreplace").decode())
        raise Reported from None


class _Sampling:
    def __init__(
        self,
        keys: SampleKeys,
        settings: ModelSettings,
        inputs: InputsToFill,
        cache: Cache,
        diagnostics: Diagnostics,
        publishes: bool,
    ) -> None:
        self.keys, self.settings, self.inputs, self.cache, self.diagnostics = keys, settings, inputs, cache, diagnostics
        self.rules, self.facts = inputs.rules, inputs.models[0]
        self.paths = {key: self._path(key) for key in keys.paths}
        self.is_published = keys.publish or publishes
        self.packing = [PACKING_ATTENTION in facts.operators for facts in inputs.models]
        self.caches_differ = inputs.decodes and len(set(self.packing)) > 1
        self.padding: Padding | None = None
        self.end_tokens: tuple[int, ...] = ()
        self.classes = classes_in(self.paths["classes"]) if "classes" in self.paths else keys.class_names
        self.warnings: list[TypedWarning] = []

    def _path(self, key: str) -> str:
        location = self.diagnostics.locate(key, self.keys.paths[key])
        is_file_on_hub = location.startswith("hf://") and key != "tokenizer"  # That may be a folder.
        return from_hub(location, self.cache) if is_file_on_hub else location

    def plan(self) -> Sampled:
        source = self._source()
        if not (total := source.total()):
            raise InputError(f"{source.files[0].path} holds no samples")
        taken = min(total, self.keys.limit or total)
        first = next(source.read(0)).values
        self._check_names(list(first), source)
        is_batch_of_one = all(value.shape[:1] == (1,) for value in first.values())
        fixed = self._fixed_size(list(first), 0) if is_batch_of_one else None
        if fixed and self.keys.batch not in (None, fixed):
            self._warn("unused", f"`batch` is {self.keys.batch}, but the model's is fixed at {fixed}, which holds")
        batch = fixed or self.keys.batch or 1
        if self.caches_differ and self.padding and batch > 1 and not fixed:
            batch = 1
            self._warn("note", f"each prompt runs alone, because {_CACHES_DIFFER}")
        samples = SampleSet(
            source=source.first(taken),
            labels=self._labels(total, taken),
            count=taken,
            inputs={name: self.facts.inputs[name] for name in first},
            batch=batch,
            fills_batch=fixed is not None,
            padding=self.padding,
            classes=self.classes,
            end_tokens=self.end_tokens if self.inputs.decodes else (),
        )
        if max(value.nbytes for value in first.values()) * min(samples.batch, fixed or taken) > limits.INPUT_BYTES:
            raise InputError(
                f"a batch of {samples.batch:,} is over the limit of {limits.INPUT_BYTES >> 30} GiB for one input"
            )
        found = survey(samples, self.cache)
        self._refuse_useless(samples, found)
        self._warn_of_cut_lines(source, found)
        self._warn_of_steady_inputs(samples, found)
        spans = self._spans(found)
        return Sampled(samples, spans, [*self.warnings, *of_kind("unused", self._overruled(spans))], self.is_published)

    def _overruled(self, spans: dict[str, Dimension]) -> Iterator[str]:
        """Yields the model's own `dims` that the samples overrule. Those under `defaults` may be for other models."""
        for name, given in self.settings.dims.items():
            asked, found = self.inputs.declared.get(name), spans.get(name)
            if asked and found and given.scope != EVERY_MODEL and not asked.low <= found.high <= asked.high:
                yield f"`dims` has no effect on {name}, which the samples and their `batch` make {found.high:,}"

    def _source(self) -> SampleSource:
        paths = self.paths
        if bare := paths.get("samples"):
            if bare.lower().endswith(TABLE_SUFFIXES) and not _is_array_file(bare):
                raise InputError(_about_table(bare))
            if bare.lower().endswith(".txt"):
                raise InputError(
                    "text needs its tokenizer, as in `samples: {text: lines.txt, tokenizer: tokenizer.json}`"
                )
            is_images = bare.lower().endswith(pictures.SUFFIXES) or not (os.path.isfile(bare) or _is_array_file(bare))
            paths["images" if is_images else "file"] = bare
        if len(kinds := [kind for kind in _KINDS if kind in paths]) != 1:
            raise InputError(f"give one of {' and '.join(kinds) or 'file, images, text and table'}")
        if mistake := next(self._misplaced_keys(kinds[0]), None):
            raise InputError(mistake)
        if "file" in paths:
            return self._arrays(paths["file"])
        return self._pictures(paths["images"]) if "images" in paths else self._text(paths[kinds[0]], paths["tokenizer"])

    def _misplaced_keys(self, kind: str) -> Iterator[str]:
        keys, paths, is_text = self.keys, self.paths, kind in ("text", "table")
        if kind == "table" and not keys.columns:
            yield "a `table` needs `text`, which names its column of text, or two for pairs"
        if kind != "table" and (keys.columns or keys.label is not None):
            yield "`label`, and a list under `text`, name the columns of a `table`"
        if is_text != ("tokenizer" in paths):
            yield "`text` and `tokenizer` go together"
        if not is_text and keys.pad_token is not None:
            yield "`pad_token` is for `text`"
        if kind != "images" and (keys.mean, keys.std, keys.layout, keys.resize) != (None,) * 4:
            yield "`mean`, `std`, `layout` and `resize` are for `images`"
        if kind != "images" and (keys.labels_by_folder or "preprocessor" in paths):
            yield "`preprocessor` and `labels: folders` are for `images`"
        if "preprocessor" in paths and (keys.mean, keys.std, keys.resize) != (None,) * 3:
            yield "`preprocessor` gives `mean`, `std` and `resize`, so leave those out"
        if keys.label is not None and "labels" in paths:
            yield "give one of label and labels"
        if self.classes and not keys.has_labels:
            yield "`classes` orders the names of labels, but there are no labels"

    def _unruled(self) -> list[str]:
        return [name for name in self.facts.required if not self.rules[name].given and name not in self.inputs.carried]

    def _arrays(self, path: str) -> SampleSource:
        if not _is_array_file(path):
            raise InputError(f"{path} is no .npz or .npy, nor a .json of Polygraphy's")
        if path.lower().endswith(".json"):
            return SavedInputs((File(path),))
        names = self._unruled() if path.lower().endswith(".npy") else self.facts.feedable
        if path.lower().endswith(".npy") and len(names) != 1:
            raise InputError(f"{path} is one array, but the model needs {some(names) or 'none'}; use an .npz")
        shapes = {name: self.facts.inputs[name].shape for name in names}
        return Arrays((File(path),), {name: None if shape is None else len(shape) for name, shape in shapes.items()})

    def _pictures(self, location: str) -> SampleSource:
        keys, rules, found = self.keys, self.rules, self._image_files(location)
        names = [name for name in self._unruled() if len(rules[name].shape) >= 3]
        if len(names) != 1:
            raise InputError(
                f"images need one input with 3 or more axes and no rule, but there is {some(names) or 'none'}"
            )
        [name] = names
        axes, dtype = rules[name].shape, rules[name].type.dtype or "float32"
        wanted = image_format(keys, axes, dtype)
        order = (-3, -2, -1) if wanted.layout == "NCHW" else (-1, -3, -2)
        channels, height, width = (self._one_size([name], axis % len(axes)) for axis in order)
        height, width, resizing = height or keys.resize, width or keys.resize, None
        if path := self.paths.get("preprocessor"):
            own = read_preprocessor(f"{path}/{FILE_NAME}" if os.path.isdir(path) else path)
            if (height or own.size[0], width or own.size[1]) != own.size:
                raise InputError(
                    f"{path} makes images of {own.size[0]} by {own.size[1]}, but {name} takes {height} by {width}"
                )
            (height, width), resizing, wanted = own.size, own.resizing, wanted._replace(mean=own.mean, std=own.std)
        if not wanted.fits(channels or 3) or bool(height) != bool(width):
            raise InputError(
                f"an image, with its `mean` and `std`, does not fit {name} ({rules[name].type}) as {wanted.layout}"
            )
        if height and width and keys.resize and keys.resize < max(height, width):
            raise InputError(
                f"`resize` ({keys.resize}) is less than the {height} by {width} that is cut out for {name}"
            )
        size = (height, width) if height and width else None
        files = tuple(map(File, found.values()))
        source = pictures.Pictures(
            files, tuple(found), name, dtype, len(axes), channels or 3, size, keys.resize, wanted
        )
        return replace(source, resizing=resizing, labels=self._by_folder(found) if keys.labels_by_folder else ())

    def _by_folder(self, images: dict[str, str]) -> tuple[int, ...]:
        """Labels each image by its folder. With no `classes`, numbers count as such, and names go in name order."""
        if loose := next((name for name in images if "/" not in name), None):
            raise InputError(f"the image {loose} lies in no folder of a class")
        folders = [name.split("/")[-2] for name in images]
        are_numbers = all(folder.isdecimal() for folder in folders)
        classes = Classes(self.classes or (() if are_numbers else sorted(set(folders))))
        return tuple(classes.number(folder, f"the folder {folder}") for folder in folders)

    def _image_files(self, location: str) -> dict[str, str]:
        place = self.settings.place_of("samples")
        every = pictures.find_files(location, scalars.folder_of(place))
        found = {name: path for name, path in every.items() if name.lower().endswith(pictures.SUFFIXES)}
        if not found:
            instead = f", only {some(every, 3)}; save any other kind of sample as arrays in an .npz" if every else ""
            raise InputError(f"there is no image in {location}{instead}")
        labels = os.path.realpath(self.paths.get("labels", ""))
        if others := [name for name, path in every.items() if name not in found and os.path.realpath(path) != labels]:
            self._warn("unused", f"not read as images: {some(others, 3)}")
        pairs = zip(found, sorted(found, key=natural_key), strict=True)
        if "labels" in self.paths and (swapped := next((pair for pair in pairs if pair[0] != pair[1]), None)):
            self._warn(
                "input", f"the labels go with the images in name order, in which {' comes before '.join(swapped)}"
            )
        return found

    def _text(self, path: str, tokenizer: str) -> SampleSource:
        if path.lower().endswith(TABLE_SUFFIXES) and not self.keys.columns:
            raise InputError(_about_table(path))
        tokenizer, beside = find_tokenizer(tokenizer, self.cache)
        own = read_settings(tokenizer, beside, self.keys.pad_token)
        taking = text_inputs(self.facts, self.rules, self._unruled())
        length, span = self._one_size([taking.ids], 1), self.inputs.declared.get(str(self.rules[taking.ids].shape[1]))
        most = length or (span.high if span else own.most_tokens)
        values = {taking.ids: own.pad_id or 0} | ({taking.types: own.pad_type_id} if taking.types else {})
        is_known = own.pad_id is not None or hides_padding(taking, self.facts, self.inputs.decodes)
        on_left = (self.inputs.decodes or own.pads_on_left) and not any(self.packing)
        self.padding = Padding(values if is_known else None, None if self.caches_differ else length, on_left)
        truncation = Truncation(most, own.truncation_direction) if most else None
        files, self.end_tokens, keys = (File(path), File(tokenizer)), own.end_tokens, self.keys
        if keys.columns:
            return TableText(files, *taking, truncation, self.is_published, keys.columns, keys.label, self.classes)
        return Text(files, *taking, truncation, self.is_published)

    def _fixed_size(self, names: list[str], axis: int) -> int | None:
        """Returns the size of an axis that either file fixes, or that a `shape` does."""
        shapes = [
            facts.inputs[name].shape or () for facts in self.inputs.models for name in names if name in facts.inputs
        ]
        shapes += [self.rules[name].shape for name in names if name in self.rules]
        return next((size for shape in shapes for size in shape[axis : axis + 1] if isinstance(size, int)), None)

    def _one_size(self, names: list[str], axis: int) -> int | None:
        span = self.inputs.declared.get(str(self.rules[names[0]].shape[axis]))
        return self._fixed_size(names, axis) or (span.low if span and span.low == span.high else None)

    def _check_names(self, names: list[str], source: SampleSource) -> None:
        for name in names:
            if name not in self.facts.feedable:
                words = unknown("input", name, self.facts.required)
                raise InputError(f"the array {name} in {source.files[0].path} fits no input: {words}")
        named = [name for name in self._unruled() if any(globs.matches(name, key) for key in self.settings.inputs)]
        if lacking := [name for name in self._unruled() if name not in names and name not in named]:
            raise InputError(f"they do not give {some(lacking)}; write a rule under `inputs`, or `{{}}` to draw it")
        if idle := [name for name in names if name in self.settings.inputs and self.settings.inputs[name].value.rules]:
            self._warn("unused", f"the samples give {some(idle)}, so `inputs` has no effect there")

    def _labels(self, total: int, taken: int) -> File | None:
        if not (path := self.paths.get("labels")):
            return None
        if (found := sum(1 for _ in read_labels(path, self.classes))) not in (total, taken):
            raise InputError(
                f"{path} has {count(found, 'label')} for {count(total, 'sample')}; blank lines do not count"
            )
        return File(path)

    def _warn(self, kind: WarningKind, text: str) -> None:
        self.warnings.append(TypedWarning(kind, text))

    def _refuse_useless(self, samples: SampleSet, found: Survey) -> None:
        if samples.count > 1 and found.are_all_alike:
            raise InputError(
                f"all {samples.count:,} of them give the model the same input, so they would prove no more than one; "
                "check how they were made"
            )
        if any(self.packing) and found.pads_on_left:
            raise InputError(f"they are padded on the left, which {PACKING_ATTENTION} does not support")
        if self.caches_differ and found.has_padding:
            raise InputError(f"they are padded, but {_CACHES_DIFFER}; give each prompt alone, with no padding")

    def _warn_of_cut_lines(self, source: SampleSource, found: Survey) -> None:
        if isinstance(source, Text) and source.truncation and source.truncation.max_length == found.most_tokens:
            lines = count(found.longest_lines, "line")
            words = f"the limit of {found.most_tokens:,} tokens is reached by {lines}, and cuts off any more"
            self._warn("input", f"{words}; `dims` sets it, or else the tokenizer")

    def _warn_of_steady_inputs(self, samples: SampleSet, found: Survey) -> None:
        """Warns of inputs that never vary. A mask is none of them, since the invariants vary it."""
        for name in samples.inputs if samples.count > 1 else ():
            can_vary = self.facts.table_sizes.get(name) != 1 and name not in (PADDING_MASK, POSITIONS)
            if can_vary and not (name in found.varying and name in found.mixed):
                self._warn("coverage", f"the input {name} never varies in these samples, so its part is not tested")

    def _spans(self, found: Survey) -> dict[str, Dimension]:
        spans: dict[str, Dimension] = {}
        for axis, low, high in self._named_spans(found):
            known = spans.get(axis, Dimension(low, high))
            spans[axis] = Dimension(min(known.low, low), max(known.high, high))
        return spans

    def _named_spans(self, found: Survey) -> Iterator[tuple[str, int, int]]:
        for name, sizes in found.shapes.items():
            axes = self.rules[name].shape if name in self.rules else ()
            yield from ((axis, *span) for axis, span in zip(axes, sizes, strict=False) if isinstance(axis, str))


def _about_table(path: str) -> str:
    return (
        f"{path} is a table, whose header, quotes and labels would be taken for text; "
        "give it as `samples: {table: FILE, text: COLUMN, tokenizer: tokenizer.json}`"
    )


def _is_array_file(path: str) -> bool:
    return path.lower().endswith((".npz", ".npy", ".json"))
