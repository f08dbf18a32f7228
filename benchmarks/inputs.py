"""How often generated inputs give a verdict, and whether further values give noise. Usage: inputs.py [NAME...]"""

import json

from measuring import HERE, SUITERUN, jobs_in, measure, run_chosen, suite, verdict

from suiterun.sources.finding import exported_cases
from suiterun.storage.cache import Cache

NOT_ABOUT_THE_TARGET = ("reference", "input")


def cases(folder):
    """ONNX's operator cases on `cpu`, without their stored data."""

    def by_case(name, **keys):
        measure(suite(folder, name, **keys), statuses=(1,))
        return {job["model"].split("/")[1]: job for job in jobs_in(folder / name)}

    with Cache(folder / "exported") as cache:
        tree = exported_cases(cache)
        passing = [name for name, job in by_case("stored", path=str(tree)).items() if not job["cause"]]
        drawn = by_case("drawn", path=f"{tree}/*/model.onnx", values=["wide", "special"])
    jobs = [drawn[name] for name in passing]
    with_verdict = [job for job in jobs if job["cause"] not in NOT_ABOUT_THE_TARGET]
    print(f"  {len(with_verdict):,} of {len(jobs):,} cases")
    yield verdict("share with a verdict about the target", len(with_verdict) / len(jobs), least=0.95)
    yield from quiet("ONNX's cases", with_verdict)


def small(folder):
    """The small models, on every target that starts."""
    targets = {name: {"optional": True} for name in ("cpu", "webgpu", "migraphx-ref", "migraphx-gpu", "cuda")}
    keys = {"include": str(HERE.parent / "suites/small-models.yaml"), "targets": targets}
    (folder / "small.yaml").write_text(json.dumps(keys))
    places = ["--out", folder / "small", "--cache-dir", folder / "cache"]
    measure([*SUITERUN, folder / "small.yaml", "--values", "wide,special", "--no-triage", *places], statuses=(0, 1))
    yield from quiet("the small models", [job for job in jobs_in(folder / "small") if job["status"] != "skipped"])


def quiet(what, jobs):
    shares = [job["judged"] for job in jobs if "judged" in job]
    yield verdict(f"red jobs among {len(jobs):,} of {what}", sum(bool(job["cause"]) for job in jobs), 0)
    yield verdict(f"share of the further values judged in {what}", sum(shares) / len(shares), least=0.9)


if __name__ == "__main__":
    run_chosen(cases, small)
