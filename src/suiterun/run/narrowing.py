"""Chooses the failures to narrow, one for each model, target and cause, and the order in which they get their time."""

import math
from collections import Counter, defaultdict

from suiterun.origins import kind_of
from suiterun.plan.jobs import Plan
from suiterun.report.overview import failure_groups
from suiterun.results import TRACEABLE, Result, Run

_ROUNDS = 3


def groups_to_narrow(run: Run) -> list[list[Result]]:
    groups = ([job for job in group.jobs if not job.latency_job] for group in failure_groups(run))
    return [jobs for jobs in groups if jobs and jobs[0].cause in TRACEABLE]


def in_rounds(groups: list[list[Result]], run: Run, plan: Plan) -> list[list[list[Result]]]:
    """One group of each likely bug, then a second of each, and then the rest. Wrong answers and small models lead."""
    operators = {(batch.spec.name, batch.target.name): batch.spec.load.model.facts.operators for batch in plan.batches}
    ran = {(job.model, job.target) for job in run.jobs if job.status != "skipped"} & operators.keys()
    used = Counter((target, op) for model, target in ran for op in operators[model, target])
    failed = Counter((job.target, job.cause, op) for job, *_ in groups for op in operators[job.model, job.target])

    def likely_bug(job: Result) -> tuple[object, ...]:
        """The operator to suspect is the one whose models most often fail so."""

        def suspicion(op: str) -> tuple[float, str]:
            return failed[job.target, job.cause, op] / math.sqrt(used[job.target, op]), op

        suspect = max(operators[job.model, job.target], key=suspicion, default="")
        return job.target, job.cause, kind_of(job.cause, job.message), suspect

    def urgency(jobs: list[Result]) -> tuple[int, int]:
        return TRACEABLE.index(str(jobs[0].cause)), sum(operators[jobs[0].model, jobs[0].target].values())

    rounds: dict[int, list[list[Result]]] = defaultdict(list)
    seen: Counter[tuple[object, ...]] = Counter()
    for jobs in sorted(groups, key=urgency):
        rounds[min(seen[bug := likely_bug(jobs[0])], _ROUNDS - 1)].append(jobs)
        seen[bug] += 1
    return [rounds[number] for number in sorted(rounds)]
