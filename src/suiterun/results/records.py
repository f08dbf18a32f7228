"""What a run produces. These types are the format of results.json, and generate its schema."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

FORMAT = 1
NOTHING_RAN = "nothing ran"
INVARIANTS_JOB, CONVERSION_JOB, COMPILE_JOB = "invariants", "conversion", "compile"  # The last parts of their ids.
ANY_OPERATOR = "*"
BEYOND_MEASURE = 1e9
GRAPH_TARGET = "graph"  # It stands in the id of a job that is about the file, and about no runtime.

Status = Literal["passed", "failed", "error", "skipped", "xfailed"]
Cause = Literal[
    "mismatch", "check", "unstable", "invariant", "conversion", "structure", "slow", "fallback", "unexpected-pass",
    "warning",
    "unsupported", "load", "run", "crash", "timeout", "memory", "unavailable", "cancelled", "input", "reference",
    "known", "no-baseline",
]  # fmt: skip
WarningKind = Literal[
    "weak", "rounding", "coverage", "input", "unused", "reference", "runtime", "interface", "known-failure",
    "other", "note",
]  # fmt: skip

Invariant = Literal["shapes", "batch", "padding", "cache", "memory"]
Blame = Literal["model", "runtime"]
Change = Literal["new", "fixed", "relaxed", "known", "same"]

_FAILED = {
    "mismatch",
    "check",
    "unstable",
    "invariant",
    "conversion",
    "structure",
    "slow",
    "fallback",
    "unexpected-pass",
    "warning",
}
#: The causes of jobs whose target gave outputs.
ANSWERED = (None, "mismatch", "check", "unstable", "invariant", "unexpected-pass", "warning")
#: The causes that can be traced to a node.
TRACEABLE = ("mismatch", "crash", "run", "timeout", "load", "unsupported", "fallback")
_SKIPPED = {"known", "no-baseline"}


def status_of(cause: Cause | None) -> Status:
    if cause is None:
        return "passed"
    return "failed" if cause in _FAILED else "skipped" if cause in _SKIPPED else "error"


class Record(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The base of every record. A field is left out of the file while it holds its default."""


class Attempt(Record, frozen=True):
    """A try that failed before the job was run again."""

    cause: Cause
    message: str
    log: str = ""


class Startup(Record, frozen=True):
    """What a new worker takes to load a model, and its peak resident size once it has run it."""

    load_ms: float
    peak_bytes: int


class Latency(Record, frozen=True):
    """The figures of a latency job. `low_ms` and `high_ms` bound the median, with 99% confidence.

    `broken` names the limits that it is over. Only a limit on the load time or the memory gives it a `startup`.
    `peak_gpu_bytes` is the most that the worker held on its GPU between runs, where the driver says so.
    """

    runs: int
    threads: int
    load_ms: float
    first_ms: float
    mean_ms: float
    median_ms: float
    low_ms: float
    high_ms: float
    p90_ms: float
    p99_ms: float
    per_second: float
    peak_bytes: int
    includes_copies: bool
    hardware: str
    measured: str
    baseline: str | None = None
    baseline_ms: float | None = None
    slowdown: float | None = None
    trend_ms: tuple[float, ...] = ()
    trend_dates: tuple[str, ...] = ()
    startup: Startup | None = None
    baseline_startup: Startup | None = None
    broken: tuple[str, ...] = ()
    peak_gpu_bytes: int | None = None


class Usual(Record, frozen=True):
    """What earlier runs say of a latency job, on one kind of hardware."""

    name: str
    median_ms: float
    startup: Startup | None = None


class Jump(Record, frozen=True):
    """A node at which the relative error against the reference grows.

    For a quantized file it is the float model's node, and `loss` is the relative error that this layer adds.
    """

    node: str
    op: str
    before: float
    after: float
    loss: float | None = None


#: An attribute's value, or a list of those that it may have. "*" is any but its default.
Condition = str | int | float | list[str | int | float]


class Origin(Record, frozen=True):
    """What a failure was traced to. `kind` tells errors apart, and `size` counts the reproducer's nodes.

    `when` holds the attributes, the optional inputs and the `type` without which it does not fail. `simplest_type`
    is the type in which it still does. `untested` names those that the graph cannot do without, and `place` is the
    line of the runtime's source that its error names. `core` has the operators that matter, if other ones would do
    for the rest of `ops`. `optimizer` is the one without which it passes.
    """

    cause: Cause
    ops: tuple[str, ...]
    kind: str
    size: int
    when: dict[str, Condition] = {}
    simplest_type: str = ""
    untested: tuple[str, ...] = ()
    place: str = ""
    core: tuple[str, ...] = ()
    optimizer: str = ""

    @property
    def needed_ops(self) -> tuple[str, ...]:
        return self.core or self.ops


class Reading(Record, frozen=True):
    """The relative error against the reference, after one node."""

    node: str
    op: str
    error: float


class ErrorMap(Record, frozen=True):
    """Where in one output the error lies. Each axis is cut into equal stretches, which show their largest error.

    `profiles` has those of each axis, in hundredths of `largest`. `cells` has those of the two `axes`, a row as a
    string of digits: 0 is no error, 9 is `largest`, and each step between is a factor of 2. `!` is a NaN or an
    infinity on one side only, and counts as 100 in a profile.
    """

    output: str
    shape: tuple[int, ...]
    largest: float
    profiles: tuple[tuple[int, ...], ...]
    axes: tuple[int, ...] = ()
    cells: tuple[str, ...] = ()


class Finding(Record, frozen=True):
    """What triage learnt from `job`, on behalf of every failure with its model, target and cause.

    Where a reproducer would hold a private sample, `repro` is null, and `repro_command` writes it locally. `settings`
    are those of the target without which it does not fail.
    """

    job: str
    summary: str
    dims: dict[str, int]
    node: str | None
    op: str | None
    repro: str | None
    passes: tuple[dict[str, int], ...] = ()
    after: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    amplified_at: str | None = None
    jumps: tuple[Jump, ...] = ()
    compiles: int = 0
    seconds: float = 0.0
    out_of_time: bool = False
    origin: Origin | None = None
    shares_repro: bool = False  # It was cut from another model.
    growth: tuple[Reading, ...] = ()
    repro_command: str = ""
    settings: dict[str, str] = {}


class Bug(Record, frozen=True):
    """The failures that triage traced to one cause. `repro` is the smallest reproducer, and `lead` its job.

    `target` is the lead's. The other jobs may be on other versions of it.
    """

    id: str
    target: str
    cause: Cause
    ops: tuple[str, ...]
    when: dict[str, Condition]
    kind: str
    jobs: tuple[str, ...]
    lead: str
    repro: str | None
    change: Literal["new", "same"] | None


class KnownBug(Record, frozen=True):
    """A known failure that names operators."""

    match: str
    ops: tuple[str, ...]
    causes: tuple[str, ...]
    reason: str
    when: dict[str, Condition] = {}
    together: bool = False
    versions: tuple[str, ...] = ()

    def names(self, operator: str) -> bool:
        return operator in self.ops or ANY_OPERATOR in self.ops


class Proof(Record, frozen=True):
    """The known bugs that were shown to be at work in a job, and their nodes.

    `rest` is how the model fails without those, with its `message`. It is null if the rest is right.
    """

    bugs: tuple[KnownBug, ...]
    nodes: tuple[str, ...]
    rest: Cause | None = None
    message: str = ""


class Onset(Record, frozen=True):
    """The run in which a job began to fail, and what differed from the run before it."""

    started: str
    differences: tuple[str, ...] = ()


class Before(Record, frozen=True):
    """A job's last verdict, where this one is another. For a pass, `differences` says what changed in between."""

    status: Status
    cause: str | None
    differences: tuple[str, ...] = ()


class Against(Record, frozen=True):
    """How a job compares with its baseline, which is the same job on `target`, or else in the earlier run.

    `cause` is the baseline's, and `better` says what it does better. On a `baseline` that fails, `target` is the
    one that is held against it.
    """

    change: Literal["regressed", "fixed", "same", "baseline"]
    target: str | None
    cause: Cause | None = None
    better: str = ""


class KnownAs(Record, frozen=True):
    """What a known failure's entry says beyond its reason and this job's cause, so that `accept` can keep it."""

    causes: tuple[str, ...]
    strict: bool = True
    versions: tuple[str, ...] = ()
    match: str = ""  # Only where it is not strict, and so holds as well for jobs that pass.


class WorstSample(Record, frozen=True):
    """One of a job's worst samples. `number` counts from 1."""

    number: int
    name: str
    note: str = ""


class Samples(Record, frozen=True):
    """The figures of the `count` samples that were judged. A share is null where no best entries were counted."""

    count: int
    agree: float | None
    accuracy: float | None
    reference_accuracy: float | None
    worst: tuple[WorstSample, ...]
    top: int = 1
    kl: float | None = None
    perplexity: float | None = None
    mean_cosine: float | None = None
    rank_correlation: float | None = None


class Measure(Record, frozen=True):
    """One measure of a loss, under its key in `tolerance`. `low` and `high` bound it, with 95% confidence."""

    name: str
    output: str
    value: float
    low: float | None = None
    high: float | None = None
    limit: float | None = None

    @property
    def is_ceiling(self) -> bool:
        return self.name in ("kl", "perplexity")

    @property
    def is_met(self) -> bool:
        excess = 0 if self.limit is None else self.value - self.limit
        return (excess if self.is_ceiling else -excess) <= 1e-9  # So that 98 of 100 meets 0.98.


class Stepped(Record, frozen=True):
    """The figures of a job with `steps`.

    `wrong` is the first wrong step, counted from 1, in the draw or batch of samples numbered `start`. `tokens` are
    those that the reference chose there, for each row. They are left out for private samples.
    """

    count: int
    wrong: int | None = None
    start: int = 0
    tokens: tuple[tuple[int, ...], ...] = ()


class Figures(Record, frozen=True, kw_only=True, gc=False):
    """What the judges found out about a job's answers, beside the verdict. A `Verdict` and a `Result` both hold these.

    Over a job's draws, a number keeps its largest value. The other fields come from the draw that failed. A share is
    at most 1e9, which stands for one that no number expresses, as for a NaN.
    """

    margin: float | None = None  # The share of the tolerance that was used.
    rounding: float | None = None  # The share of the measured allowance that was used.
    pieces: int | None = None  # Their number, where the graph also had to be judged in pieces.
    judged: float | None = None  # The share of the wide and special values that was judged.
    excused: bool = False  # It passes only for rounding, or for an order or a shape that ONNX leaves open.
    disputed: bool = False  # The outputs differ, but the reference may be the wrong side.
    blame: Blame | None = None  # Whose fault a mismatch or a broken invariant is, where that is known.
    invariant: Invariant | None = None  # The one that is broken.
    histogram: tuple[int, ...] = ()
    error_map: ErrorMap | None = None


class Result(Figures, frozen=True, gc=False):
    """The one verdict of one job.

    `draw` numbers the wide, special or branch draw that failed. `gaps` are the branches that the job did not take and
    the outputs that were empty. Where a mismatch's `blame` is `model`, `files` names the new file and the old. A
    failure has its `wrong` outputs, and the `threads` that its runtime was given. A `compile_only` job runs nothing.
    """

    id: str
    model: str
    target: str
    case: str
    dims: dict[str, int]
    status: Status
    cause: Cause | None
    message: str
    change: Change | None
    benchmark: Latency | None
    triage: Finding | None
    latency_job: bool = False
    compile_only: bool = False
    seconds: float = 0.0
    load_seconds: float = 0.0
    compiled: bool = False
    reference: str | None = None
    draw: int | None = None
    gaps: tuple[str, ...] = ()
    samples: Samples | None = None
    loss: tuple[Measure, ...] = ()
    steps: Stepped | None = None
    phase: Literal["start", "load", "run"] | None = None
    signal: str | None = None
    log: str = ""
    warnings: tuple[str, ...] = ()
    warning_kinds: tuple[WarningKind, ...] = ()
    retries: tuple[Attempt, ...] = ()
    flaky: bool = False
    known: str | None = None
    known_as: KnownAs | None = None
    proof: Proof | None = None
    nodes: dict[str, int] | None = None
    shapes: Literal["dynamic", "static"] | None = None
    shapes_reason: str | None = None
    host: str | None = None
    device: str | None = None
    since: Onset | None = None
    before: Before | None = None
    files: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()
    threads: int | None = None
    against: Against | None = None
    earlier_cause: Cause | None = None  # Only stored results of earlier releases have it.

    @property
    def red(self) -> bool:
        return self.status == "failed" or self.status == "error"

    def id_on(self, target: str) -> str:
        """Returns the id of the same job on another target."""
        return f"{self.model}::{target}{self.id.removeprefix(f'{self.model}::{self.target}')}"

    @property
    def has_regressed(self) -> bool:
        return self.against is not None and self.against.change == "regressed"

    @property
    def is_excused_by_baseline(self) -> bool:
        return self.against is not None and self.against.change in ("same", "baseline")

    @property
    def is_wrong_anywhere(self) -> bool:
        """Whether the file breaks an invariant by itself, which is one bug on all its targets."""
        return self.cause == "invariant" and self.blame == "model"


def traced_cause(failure: Result) -> Cause | None:
    """The cause that a known failure with `op` must name. A mismatch counts as one even where nobody is blamed."""
    return "mismatch" if failure.disputed else failure.cause


class Processor(Record, frozen=True):
    """A CPU. Runtimes choose their kernels by its instruction sets, and int8 answers differ with them."""

    model: str
    instruction_sets: tuple[str, ...]


class TargetInfo(Record, frozen=True):
    """Whether a target starts, and on what. `absent` means no such hardware or runtime; `broken` is worse.

    Targets that differ only in their environment have one `family`. They are versions of one runtime.
    """

    name: str
    state: Literal["ready", "absent", "broken"]
    reason: str = ""
    runtime: str = ""
    version: str = ""
    binding: str = ""
    build: str = ""
    devices: tuple[str, ...] = ()
    driver: str = ""
    software: bool = False
    settings: str = ""
    cpus: tuple[Processor, ...] = ()  # Of the machines that it ran on.
    on_cpu: bool = False
    family: str = ""
    compile_only: bool = False

    @property
    def label(self) -> str:
        return f"{self.runtime} {self.version}".strip()


class Allowed(Record, frozen=True):
    """One output's tolerance. Where nothing gives `atol`, it holds the most that the default can be."""

    mode: str = "values"
    is_default: bool = False
    rtol: float | None = None
    atol: float | None = None
    measured: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    agree: float | None = None
    accuracy: float | None = None
    top: int | None = None
    kl: float | None = None
    perplexity: float | None = None
    mean_cosine: float | None = None
    rank_correlation: float | None = None
    mask: str | None = None


class Standard(Record, frozen=True):
    """What the jobs of one model on one target are held to, so that a later night can tell if it asks less.

    `tolerances` leaves out the outputs with the default for fp32. `limits` holds whatever else can fail a job.
    """

    reference_file: str = ""
    reference_digest: str = ""
    tolerances: dict[str, Allowed] = {}
    limits: dict[str, float] = {}


class Identity(Record, frozen=True):
    """Digests of all that a plan brings to the verdicts of one model on one target.

    `references` covers the other model files that it is held to, `data` its stored data and input files, and
    `helpers` names the other targets that take part.
    """

    model: str
    settings: str
    references: str = ""
    data: str = ""
    helpers: tuple[str, ...] = ()


class Gate(Record, frozen=True):
    """The file that is to be released, and the `previous` one. Their sizes include external weights."""

    new: str
    old: str
    new_bytes: int
    old_bytes: int


class ModelInfo(Record, frozen=True):
    """One model of a run. `identities` and `standards` are by target.

    `digest` covers the model's content. `settings` also covers what the suite writes of it.
    """

    source: str
    digest: str
    settings: str
    graph: str = ""
    version: int = 0
    producer: str = ""
    identities: dict[str, Identity] = {}
    standards: dict[str, Standard] = {}
    gate: Gate | None = None


class OperatorCost(Record, frozen=True):
    op: str
    provider: str
    calls: int
    total_ms: float


class Profile(Record, frozen=True):
    """A runtime's own trace of one model on one target; `trace` is relative to the output folder."""

    model: str
    target: str
    trace: str
    operators: tuple[OperatorCost, ...]


class RunError(Record, frozen=True):
    """What makes a run red apart from its jobs: a retired device, a missing shard, nothing run."""

    name: str
    message: str


class Shard(Record, frozen=True):
    index: int
    count: int


class Changes(Record, frozen=True):
    """How a run's jobs differ from those of earlier runs. `added` jobs have their first verdict.

    `vanished` jobs had one in the last run with the same filters, and are no longer planned. Not all are `listed`.
    """

    last_run: str
    added: int = 0
    vanished: int = 0
    vanished_failing: int = 0
    listed: tuple[str, ...] = ()


class Trend(Record, frozen=True):
    """The largest margin of one model on one target in each of the last runs, ending with this one."""

    model: str
    target: str
    margins: tuple[float, ...]
    dates: tuple[str, ...] = ()


class FormerBug(Record, frozen=True):
    """A bug of one of the last runs, whose page a link may still lead to. `lead` is a job that showed it."""

    id: str
    cause: Cause
    ops: tuple[str, ...]
    lead: str
    last_seen: str


class EarlierRun(Record, frozen=True):
    """The run that `--against` names, with the runtime of each of its targets."""

    started: str
    versions: dict[str, str]
    common_jobs: int


class Comparison(Record, frozen=True):
    """The ids of the jobs that got worse, and better. `baselines` gives the target that each target is `against`."""

    regressed: tuple[str, ...]
    fixed: tuple[str, ...]
    baselines: dict[str, str] = {}
    earlier: EarlierRun | None = None


class Run(Record, frozen=True):
    """One run of one suite. `filters` are the flags that chose its jobs, and `overrides` those that changed them."""

    format: int
    suiterun: str
    suite: str
    run: str
    plan: str
    shard: Shard | None
    started: str
    seconds: float
    command: tuple[str, ...]
    folder: str
    targets: dict[str, TargetInfo]
    models: dict[str, ModelInfo]
    errors: tuple[RunError, ...]
    warnings: tuple[str, ...]
    profiles: tuple[Profile, ...]
    jobs: list[Result]
    build: str = ""
    bugs: list[Bug] | None = None
    warning_kinds: tuple[WarningKind, ...] = ()
    fail_on: tuple[WarningKind, ...] = ()
    filters: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    url: str = ""
    changes: Changes | None = None
    trends: tuple[Trend, ...] = ()
    comparison: Comparison | None = None
    former_bugs: tuple[FormerBug, ...] = ()

    @property
    def green(self) -> bool:
        return not self.errors and not any(job.red for job in self.jobs)


def combine_targets(infos: list[TargetInfo]) -> TargetInfo:
    """One account of a target that was tried on several devices. It is ready if it started on any."""
    ready = [info for info in infos if info.state == "ready"]
    if not ready:
        return max(infos, key=lambda info: info.state == "broken")

    def joined(field: str) -> str:
        return ", ".join(sorted({getattr(info, field) for info in ready} - {""}))

    devices = tuple(dict.fromkeys(name for info in ready for name in info.devices))
    fields = {field: joined(field) for field in ("version", "build", "driver", "settings")}
    cpus = tuple(dict.fromkeys(cpu for info in ready for cpu in info.cpus))
    return replace(ready[0], devices=devices, cpus=cpus, software=any(info.software for info in ready), **fields)


def nothing_ran(jobs: list[Result]) -> list[RunError]:
    """Returns an error if no job ran, since a run that tested nothing must not be green."""
    if any(job.status != "skipped" for job in jobs):
        return []
    why = "every job was skipped" if jobs else "no job matches the filters; `suiterun list` shows the ids"
    return [RunError(name=NOTHING_RAN, message=f"nothing was tested: {why}")]
