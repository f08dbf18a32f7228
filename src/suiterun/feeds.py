"""Chooses a job's feeds. This is the one list of the kinds of feed."""

from suiterun.checks.feeds import Feeds, StoredFeeds
from suiterun.inputs.feeds import GeneratedFeeds
from suiterun.samples.feeds import SampleFeeds
from suiterun.spec.inputs import InputSpec
from suiterun.spec.job import Case
from suiterun.steps.feeds import SteppedFeeds
from suiterun.storage.contents import Contents


def feeds_of(inputs: InputSpec, case: Case, contents: Contents) -> Feeds:
    if case.data:
        return StoredFeeds(inputs, case, contents)
    starts = SampleFeeds(inputs, contents) if inputs.samples else GeneratedFeeds(inputs, case, contents)
    return SteppedFeeds(starts, inputs) if inputs.steps else starts
