"""The one function that runs and judges, called directly on a real worker."""

import numpy as np
import pytest
from support import DENSE, DIVIDE

from suiterun.checks.check import Check, Retries, run_check, run_checks
from suiterun.checks.feeds import GivenFeeds, Step
from suiterun.checks.judges import HasProperties, MatchesExpected, Observer
from suiterun.checks.oracles import GivenOutputs, NoAnswers
from suiterun.checks.runner import RecoveringRunner, Runner
from suiterun.compare.properties import Properties
from suiterun.compare.tolerance import Tolerance
from suiterun.workers.session import RemoteSession

EXACT = MatchesExpected({"q": Tolerance()})


@pytest.fixture
def session(project, slot):
    def opened(graph=DIVIDE, target=""):
        project.model("m.onnx", graph)
        [batch] = project.plan(f"targets: {{cpu: {{{target}}}}}\nmodels: {{m: {{path: m.onnx}}}}").batches
        return RemoteSession(slot, batch.spec.load)

    return opened


def dividing(*pairs):
    return GivenFeeds([Step("", {}, {"a": np.array(a, ndmin=1), "b": np.array(b, ndmin=1)}) for a, b in pairs])


def expecting(*quotients):
    return GivenOutputs({draw: {"q": np.array([value])} for draw, value in enumerate(quotients)})


def test_a_check_ends_at_the_first_draw_that_a_judge_objects_to(session):
    seen = []
    judges = [Observer(lambda answer: seen.append(answer.draw)), EXACT, HasProperties({"q": Properties(range=(0, 2))})]
    feeds, runner = dividing((4, 2), (9, 3), (8, 2)), Runner(session())
    outcome = run_check(Check(feeds, expecting(2, 7, 4), judges, range(3)), runner)
    assert (outcome.cause, outcome.draw, outcome.verdict.wrong, seen) == ("mismatch", 1, ("q",), [0, 1])
    assert run_check(Check(feeds, expecting(2, 3, 4), judges, range(3)), runner).cause == "check"


def test_each_check_gets_its_own_outcome_whatever_its_neighbours_do(session):
    broken = NoAnswers("judge", "it failed", "")
    checks = [
        Check(dividing((4, 2)), expecting(2), [EXACT]),
        Check(dividing((-(2**63), -1))),
        Check(dividing((4, 2)), broken, [EXACT]),
        Check(dividing((4, 2)), expecting(3), [EXACT]),
        Check(dividing(([1, 2], [1, 2, 3]))),
        Check(dividing((6, 2)), expecting(3), [EXACT]),
    ]
    outcomes = list(run_checks(checks, RecoveringRunner(session())))
    assert [outcome.cause for outcome in outcomes] == [None, "crash", "reference", "mismatch", "run", None]
    assert [outcome.load_seconds is not None for outcome in outcomes[2:]] == [True, False, False, False]


@pytest.mark.parametrize(("target", "overlaps"), [("", True), ("shapes: static", False)])
def test_an_answer_is_judged_during_the_next_run_but_before_the_next_load(session, target, overlaps):
    opened, busy = session(DENSE, target), []
    watching = Observer(lambda _: busy.append(bool(opened.worker._unanswered)))
    steps = [Step("", {"batch": rows}, {"x": np.ones((rows, 3), np.float32)}) for rows in (1, 2)]
    list(run_checks([Check(GivenFeeds([step]), judges=[watching]) for step in steps], Runner(opened)))
    assert busy == [overlaps, False]


def test_only_the_named_causes_are_tried_again(session):
    checks = [Check(dividing((4, 2)), expecting(3), [EXACT]), Check(dividing(([1, 2], [1, 2, 3])))]
    outcomes = run_checks(checks, RecoveringRunner(session()), Retries(1, ["run"]))
    assert [(outcome.cause, len(outcome.earlier_tries)) for outcome in outcomes] == [("mismatch", 0), ("run", 1)]
