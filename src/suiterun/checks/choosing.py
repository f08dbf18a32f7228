"""Chooses a job's feeds."""

from suiterun.checks.feeds import Feeds, GeneratedFeeds, StoredFeeds
from suiterun.checks.sample_feeds import SampleFeeds
from suiterun.checks.stepped_feeds import SteppedFeeds
from suiterun.plan.jobs import Case, InputSpec
from suiterun.storage.contents import Contents


def feeds_of(inputs: InputSpec, case: Case, contents: Contents) -> Feeds:
    if case.data:
        return StoredFeeds(inputs, case, contents)
    starts = SampleFeeds(inputs, contents) if inputs.samples else GeneratedFeeds(inputs, case, contents)
    return SteppedFeeds(starts, inputs) if inputs.steps else starts
