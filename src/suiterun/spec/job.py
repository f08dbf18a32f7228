"""A job: its case, the spec that it shares with the other cases, and the batch in which it runs."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from suiterun.compare.properties import Properties
from suiterun.compare.tolerance import Tolerance
from suiterun.graph.facts import Model
from suiterun.results.records import GRAPH_TARGET, INVARIANTS_JOB, Cause, Processor, Result, status_of
from suiterun.results.warnings import TypedWarning, warned
from suiterun.sources.datasets import DataSet
from suiterun.spec.inputs import InputSpec
from suiterun.spec.invariants import Invariants
from suiterun.spec.loading import LoadSpec
from suiterun.spec.space import Space
from suiterun.suite.targets import Target

ALWAYS_RETRIED = ("crash", "timeout", "memory")


class Case(Struct, frozen=True, gc=False):
    name: str
    dims: dict[str, int]
    data: DataSet | None = None
    builds: tuple["Case", ...] = ()  # Only in the job of a `compile_only` target: the cases that it compiles for.

    @property
    def has_outputs(self) -> bool:
        return self.data is not None and (bool(self.data.problem) or self.data.has_outputs)

    @property
    def is_invariants(self) -> bool:
        """Whether this is the case of the invariants' job. It compares runs with each other, and needs no reference."""
        return self.name == INVARIANTS_JOB and self.data is None


class Benchmark(Struct, frozen=True):
    runs: int = 50
    warmup: int = 5
    threads: int = 1
    max_latency: float | None = None
    max_slowdown: float | None = None
    max_load_slowdown: float | None = None
    max_memory_ratio: float | None = None
    against: LoadSpec | None = None
    against_previous: bool = False  # That is the last release, on the job's own target.

    @property
    def limits_startup(self) -> bool:
        return bool(self.max_load_slowdown or self.max_memory_ratio)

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


class Conversion(Struct, frozen=True):
    """What is known of a file that holds narrower types than the one that it is compared with."""

    has_limits: bool  # The suite limits its loss.
    sizes: tuple[dict[str, int], ...] = ()  # Only in the job that compares the two networks: the sizes that it runs.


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
    invariants: Invariants = Invariants()
    conversion: Conversion | None = None
    stand_in: Target | None = None  # For a reference that cannot run the model.
    opinions: tuple[Target, ...] = ()  # The first that is neither side of a mismatch gives a second one.
    retries: int = 0
    retry_on: tuple[str, ...] = ()
    unsized: tuple[str, ...] = ()  # The dimensions that are 1 because nothing gives their size.
    is_random: bool = False
    tags: tuple[str, ...] = ()
    warnings: tuple[TypedWarning, ...] = ()

    @property
    def sides(self) -> tuple[str, str]:
        """Names for the tested side and the expected one: the two files where they differ, or else the two targets."""
        tested, expected = self.files or (self.load.target.name, self.reference and self.reference.target.name)
        return tested, expected or "the stored data"

    def as_judged(self, case: Case) -> "JobSpec":
        """Returns the spec with this case's tolerances. They are `measured` wherever nothing else is given.

        Outputs that were stored by others keep the fixed default, since nobody knows at what precision they were made.
        """
        if case.has_outputs and not self.rounding.is_recorded:
            return self
        tolerances = {name: own.measured_by_default() for name, own in self.tolerances.items()}
        return replace(self, tolerances=tolerances, general_tolerance=self.general_tolerance.measured_by_default())

    def on_new_file(self) -> "JobSpec":
        """Returns the spec of a conversion's job, as if the reference ran the new file too."""
        assert self.reference
        plain = Tolerance.for_precisions(self.load.target.precision)
        return replace(
            self,
            reference=replace(self.reference, model=self.load.model),
            tolerances={name: own.for_same_file(plain.base) for name, own in self.tolerances.items()},
            general_tolerance=plain.measured_by_default(),
            rounding=replace(
                self.rounding, model=self.load.model, precision=self.load.target.precision, gives_expected=False
            ),
            variant=False,
            files=(),
            ranked=None,
            conversion=None,
        )


class Batch(Struct, frozen=True):
    """Cases that run in this order, in one session."""

    spec: JobSpec
    cases: tuple[Case, ...]
    latency: bool = False
    part: int = 0  # Which cut of a long sweep.

    @property
    def target(self) -> Target:
        return self.spec.load.target

    @property
    def is_conversion(self) -> bool:
        """Whether this is the one job that compares two networks. It runs on the reference, but is about the file."""
        return self.spec.conversion is not None and bool(self.spec.conversion.sizes)

    @property
    def target_name(self) -> str:
        """The target, as the jobs' ids have it."""
        return GRAPH_TARGET if self.is_conversion else self.spec.load.target.name

    @property
    def usual_cases(self) -> tuple[Case, ...]:
        """The cases, without that of the invariants."""
        return (
            tuple([case for case in self.cases if not case.is_invariants])
            if self.spec.invariants.have_a_job
            else self.cases
        )

    def case_of(self, failure: Result) -> Case:
        """Returns the case whose inputs a job failed with."""
        case = next(own for own in self.cases if own.name == failure.case)
        return next((own for own in case.builds if own.dims == failure.dims), case)

    def job_id(self, case: Case) -> str:
        return f"{self.spec.name}::{self.target_name}::{case.name}{'::latency' if self.latency else ''}"

    def only(self, wanted: Callable[[str], bool]) -> "Batch":
        cases = tuple([case for case in self.cases if wanted(self.job_id(case))])
        return Batch(self.spec, cases, self.latency, self.part)

    def result(self, case: Case, cause: Cause | None, message: str = "") -> Result:
        """Returns a case's result, with nothing yet of how it ran."""
        names = self.job_id(case), self.spec.name, self.target_name, case.name
        result = new_result(names, case.dims, cause, message, self.latency)
        result = replace(result, compile_only=True) if case.builds else result
        return warned(result, *self.spec.warnings) if self.spec.warnings else result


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
