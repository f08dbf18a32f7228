"""`random://N` in a suite."""

from pathlib import Path

import pytest


def contents(plan):
    return {batch.spec.name: Path(batch.spec.load.model.file.path).read_bytes() for batch in plan.batches}


def test_a_model_depends_on_the_seed_and_not_on_the_count(project):
    few = contents(project.plan("models: {m: {path: 'random://2'}}"))
    more = contents(project.plan("models: {m: {path: 'random://3'}}"))
    other = contents(project.plan("models: {m: {path: 'random://2', seed: 5}}"))
    assert list(more) == ["m/0001", "m/0002", "m/0003"] and few.items() < more.items()
    assert set(other.values()).isdisjoint(few.values())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("path: 'random://0'", "from 1 to the limit of 100,000"),
        ("path: 'random://many'", "is not random://N"),
        ("path: 'random://100001'", "the limit of 100,000"),
        ("path: 'random://2', operators: [Convolution]", "Convolution"),
    ],
)
def test_mistakes_are_named(project, keys, words):
    [(_, problem)] = project.problems(f"models: {{m: {{{keys}}}}}")
    assert words in problem


@pytest.mark.whole_run
def test_they_shard_and_resume_and_take_another_seed(project):
    project.suite("models: {m: {path: 'random://6', operators: ['Reduce*', Add]}}")
    whole = project.run().green()
    shards = [project.run("--shard", f"{part}/2", "--out", f"s{part}", folder=f"s{part}") for part in (1, 2)]
    assert (
        sorted(name for shard in shards for name in shard.jobs) == sorted(whole.jobs)
        and len(whole.results["models"]) == 6
    )
    assert project.run("--resume").green().jobs == whole.jobs
    assert project.run("--resume", "--seed", "1").status == 2
    assert project.run("--seed", "1").green().results["models"] != whole.results["models"]


def test_a_free_dimension_is_swept_in_one_session_unless_the_suite_gives_sizes(project):
    def sweeps(keys):
        batches = project.plan(f"models: {{m: {{path: 'random://200', operators: [ReduceMax]{keys}}}}}").batches
        return {tuple(case.dims.get("n") for case in batch.cases) for batch in batches}

    assert sweeps("") == {(None,), (0, 1, 3, 17, 65), (1, 3, 17, 65)}  # Nothing has a largest value.
    assert sweeps(", dims: {n: 2}") == {(None,), (2,)}
