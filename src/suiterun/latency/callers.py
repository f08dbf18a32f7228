"""Judges the answers that a timed model gives, to several callers at once. None of these runs is timed."""

import math
from collections.abc import Iterator

from suiterun.checks.check import outputs_of
from suiterun.checks.feeds import Feeds, Step
from suiterun.checks.stability import other_values
from suiterun.compare.measures import tensors_in
from suiterun.compare.positions import same_bits
from suiterun.errors import count
from suiterun.invariants.sameness import Sameness, in_words
from suiterun.spec.job import JobSpec
from suiterun.workers.session import RemoteSession

_MOST_HELD = 64 << 20  # Bytes of answers.


def wrong_answers(spec: JobSpec, session: RemoteSession, feeds: Feeds, sameness: Sameness) -> str:
    """Says how many answers differ from those of a lone caller, or returns an empty string. Raises Fault."""
    assert spec.benchmark
    threads = spec.benchmark.threads
    steps = list(_for_each_caller(spec, feeds, threads))
    alone = [outputs_of(session, step) for step in steps]
    due = math.ceil(spec.benchmark.runs / threads)
    size = sum(tensor.nbytes for outputs in alone for tensor in tensors_in(outputs))
    at_once, wrong, asked = min(max(_MOST_HELD // (size or 1), 1), due), [], 0
    for _ in range(math.ceil(due / at_once)):
        answers = session.call_together([step.feeds for step in steps], at_once)
        asked += at_once * threads
        for step, right, own in zip(steps, alone, answers, strict=True):
            for outputs in own:
                names = sameness.between(step, dict.fromkeys(right) | outputs, right).wrong
                if names and not sameness.suite_allows(outputs, right, names):
                    wrong.append(in_words(names[0], outputs, right))
        if wrong:
            callers = f"{threads} callers at once" if threads > 1 else "one caller, after the timed runs"
            return (
                f"with {callers}, {len(wrong):,} of {count(asked, 'answer')} were not those of a lone run: {wrong[0]}"
            )
    return ""


def _for_each_caller(spec: JobSpec, feeds: Feeds, threads: int) -> Iterator[Step]:
    """Gives each caller its own values. With the same ones, an answer that went to the wrong caller would be right."""
    first = feeds.step(0)
    yield first
    for caller in range(1, threads):
        drawn = first if spec.inputs.is_streamed else feeds.step(spec.inputs.draws + caller)
        yield other_values(first, caller) if same_bits(drawn.feeds, first.feeds) else drawn
