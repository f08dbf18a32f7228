"""The plan: batches of jobs, each with all that is needed to run it anywhere."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from suiterun.cautions import TypedWarning, warned
from suiterun.errors import Problem
from suiterun.models.datasets import DataSet
from suiterun.models.facts import Facts, Model
from suiterun.models.validity.uses import Uses
from suiterun.plan.further import FurtherDraw
from suiterun.plan.space import OtherSizes, Space
from suiterun.plan.steps import Steps
from suiterun.results import Cause, ModelInfo, Processor, Result, Shard, WarningKind, status_of
from suiterun.samples.batches import SampleSet
from suiterun.storage.files import digest_of, digest_of_file
from suiterun.suite.keys import StructureKeys
from suiterun.suite.known import KnownFailures
from suiterun.suite.targets import Target
from suiterun.values.inputs import InputRule
from suiterun.values.properties import Properties
from suiterun.values.tolerance import Tolerance

Ranges = dict[str, list[tuple[int, int, list[int]]]]


class Case(Struct, frozen=True, gc=False):
    name: str
    dims: dict[str, int]
    data: DataSet | None = None

    @property
    def has_outputs(self) -> bool:
        return self.data is not None and (bool(self.data.problem) or self.data.has_outputs)


class Limits(Struct, frozen=True):
    timeout: float = 300.0
    load_timeout: float = 1800.0
    memory: int | None = None


class LoadSpec(Struct, frozen=True):
    """One model as one target loads it."""

    model: Model
    target: Target
    limits: Limits = Limits()
    shapes: Literal["dynamic", "static"] | None = None  # None where there is nothing to choose.
    shapes_reason: str | None = None
    ranges: Ranges = {}  # Under `dynamic`, for targets that compile.
    fed_initializers: tuple[str, ...] = ()


class InputSpec(Struct, frozen=True):
    """How a job's inputs come about. `facts` are of the model that they are made for."""

    facts: Facts
    rules: dict[str, InputRule]
    seed: int
    repeats: int
    uses: Uses = Uses()
    model: Model | None = None  # If there is anything to look up in it. `uses` is left empty for stored data.
    further: tuple[FurtherDraw, ...] = ()
    in_fp16: bool = False  # Further draws keep to its range.
    samples: SampleSet | None = None
    sizes: OtherSizes = OtherSizes()
    steps: Steps | None = None
    publishes_samples: bool = False
    pads_on_right: bool = False  # The graph supports no other padding, so no further draw has any.

    @property
    def has_private_samples(self) -> bool:
        """Their content stays out of the reports, and so does whatever would give it away."""
        return self.samples is not None and not self.publishes_samples

    @property
    def is_streamed(self) -> bool:
        """Its draws are too many to store, or follow from each other, so the reference runs beside the target."""
        return self.samples is not None or self.steps is not None

    @property
    def starts(self) -> int:
        return self.samples.batches if self.samples else self.repeats

    @property
    def draws(self) -> int:
        """The plain ones come first. Each step is one."""
        return self.starts * (self.steps.count if self.steps else 1) + len(self.further)

    def further_at(self, draw: int) -> FurtherDraw | None:
        return self.further[draw - self.repeats] if 0 <= draw - self.repeats < len(self.further) else None

    def paths(self) -> list[str]:
        return [*self.rule_paths(), *(self.samples.paths() if self.samples else ())]

    def rule_paths(self) -> list[str]:
        return [rule.file.path for rule in self.rules.values() if rule.file]

    def rules_digest(self) -> str:
        """Of the rules that the suite gives. The default ones belong to suiterun's version, not to the suite."""
        given = [
            (name, rule.kind, rule.argument, rule.file and digest_of_file(rule.file.path))
            for name, rule in self.rules.items()
            if rule.given
        ]
        return digest_of(ascii(given))[:16]


class Benchmark(Struct, frozen=True):
    runs: int = 50
    warmup: int = 5
    threads: int = 1
    max_latency: float | None = None
    max_slowdown: float | None = None
    against: LoadSpec | None = None
    against_previous: bool = False  # That is the last release, on the job's own target.

    @property
    def rival_name(self) -> str:
        assert self.against
        return "previous" if self.against_previous else self.against.target.name


class RoundingSpec(Struct, frozen=True):
    """How to measure what rounding explains."""

    model: Model | None  # The file that gave the expected outputs, if it is at hand: a changed one must not.
    precision: str
    runtimes: tuple[Target, ...]  # The first that can run it measures.
    gives_expected: bool  # The expected outputs are the first runtime's own, which saves a run.
    is_recorded: bool = False  # The stored outputs are suiterun's own recording.
    rough: tuple[tuple[str, float], ...] = ()  # Operators that the target only approximates, each with its error.


class Stability(Struct, frozen=True):
    runs: int = 10
    exact: bool = False
    max_growth: int | None = None


class JobSpec(Struct, frozen=True):
    """What all the jobs of one model on one target share."""

    name: str
    load: LoadSpec
    inputs: InputSpec
    space: Space | None  # Of the shapes that triage may try.
    reference: LoadSpec | None
    variant: bool  # The reference is another model file.
    tolerances: dict[str, Tolerance]
    general_tolerance: Tolerance  # For tensors that are not outputs, which triage compares.
    rounding: RoundingSpec
    checks: dict[str, Properties] = {}
    changed_since_recording: bool = False  # The stored data was recorded from another file.
    files: tuple[str, ...] = ()  # Names for the tested file and the one that gave the expected outputs, if they differ.
    recorded_on: Processor | None = None
    ranked: str | None = None  # The output whose best entries are counted.
    benchmark: Benchmark | None = None
    stable: Stability | None = None
    stand_in: Target | None = None  # For a reference that cannot run the model.
    opinions: tuple[Target, ...] = ()  # The first that is neither side of a mismatch gives a second one.
    retries: int = 0
    retry_on: tuple[str, ...] = ()
    unsized: tuple[str, ...] = ()  # The dimensions that are 1 because nothing gives their size.
    tags: tuple[str, ...] = ()
    warnings: tuple[TypedWarning, ...] = ()

    def as_judged(self, case: Case) -> "JobSpec":
        """With the tolerances that hold for this case: `measured`, wherever nothing else is given.

        Outputs that were stored by others keep the fixed default, since nobody knows at what precision they were made.
        """
        if case.has_outputs and not self.rounding.is_recorded:
            return self
        tolerances = {name: own.measured_by_default() for name, own in self.tolerances.items()}
        return replace(self, tolerances=tolerances, general_tolerance=self.general_tolerance.measured_by_default())


class Batch(Struct, frozen=True):
    """Cases that run in this order, in one session."""

    spec: JobSpec
    cases: tuple[Case, ...]
    latency: bool = False
    part: int = 0  # Which cut of a long sweep.

    @property
    def target(self) -> Target:
        return self.spec.load.target

    def job_id(self, case: Case) -> str:
        return f"{self.spec.name}::{self.target.name}::{case.name}{'::latency' if self.latency else ''}"

    def only(self, wanted: Callable[[str], bool]) -> "Batch":
        cases = tuple([case for case in self.cases if wanted(self.job_id(case))])
        return Batch(self.spec, cases, self.latency, self.part)

    def result(self, case: Case, cause: Cause | None, message: str = "") -> Result:
        """With nothing of how it ran."""
        names = self.job_id(case), self.spec.name, self.target.name, case.name
        result = new_result(names, case.dims, cause, message, self.latency)
        return warned(result, *self.spec.warnings) if self.spec.warnings else result


class StructureCheck(Struct, frozen=True):
    model: Model
    wanted: StructureKeys
    same_as: Model | None


class InterfaceCheck(Struct, frozen=True):
    model: Model
    previous: Model


class WorkerlessJob(Struct, frozen=True):
    """A check of the graph, or a model that cannot be read."""

    model: str
    target: str
    case: str
    tags: tuple[str, ...]
    structure: StructureCheck | InterfaceCheck | None = None
    unreadable: str = ""

    @property
    def id(self) -> str:
        return f"{self.model}::{self.target}::{self.case}"

    def result(self, cause: Cause | None, message: str) -> Result:
        return new_result((self.id, self.model, self.target, self.case), {}, cause, message)


def new_result(
    names: tuple[str, str, str, str],
    dims: dict[str, int],
    cause: Cause | None,
    message: str,
    latency_job: bool = False,
) -> Result:
    job, model, target, case = names
    return Result(
        id=job,
        model=model,
        target=target,
        case=case,
        dims=dims,
        status=status_of(cause),
        cause=cause,
        message=message,
        change=None,
        benchmark=None,
        triage=None,
        latency_job=latency_job,
    )


@dataclass(frozen=True)
class Plan:
    suite: str
    units: list[Batch | WorkerlessJob]  # In the order of the reports.
    models: dict[str, ModelInfo]
    known: KnownFailures
    digest: str  # The same on every machine and in every shard.
    shard: Shard | None
    required: frozenset[str]
    warnings: list[TypedWarning]
    unreadable: list[Problem]
    data_folders: dict[str, str]  # Model name to its `data`.
    is_whole: bool = True  # No filter or shard has left jobs out.
    fail_on: tuple[WarningKind, ...] = ()  # For the warnings of the run itself.
    jobs_fail_on: dict[tuple[str, str], tuple[WarningKind, ...]] = field(default_factory=dict)  # By model and target.

    @property
    def batches(self) -> list[Batch]:
        return [unit for unit in self.units if isinstance(unit, Batch)]

    @property
    def job_count(self) -> int:
        return sum(len(unit.cases) if isinstance(unit, Batch) else 1 for unit in self.units)

    def job_ids(self) -> Iterator[str]:
        return job_ids(self.units)


def job_ids(units: list[Batch | WorkerlessJob]) -> Iterator[str]:
    for unit in units:
        yield from map(unit.job_id, unit.cases) if isinstance(unit, Batch) else (unit.id,)
