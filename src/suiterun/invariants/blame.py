"""The verdict on a broken invariant, which says whose fault it is."""

from suiterun.checks.judges import Verdict
from suiterun.results.records import Blame, Invariant
from suiterun.spec.job import JobSpec
from suiterun.spec.loading import LoadSpec, on_another


def reference_for(spec: JobSpec) -> LoadSpec:
    """Returns the tested file on the job's reference. With `reference: none`, that is the default one."""
    return on_another(spec.load, spec.reference.target if spec.reference else spec.rounding.runtimes[0])


def broken(invariant: Invariant, symptoms: list[str], blame: Blame | None, why: str) -> Verdict:
    whose = {
        "model": "the file is to blame, and no runtime",
        "runtime": "the runtime is to blame",
        None: "the fault may be the file's or the runtime's",
    }[blame]
    lines = [f"{invariant}: {symptom}" for symptom in symptoms]
    lines += [f"{whose}: {why}", f"if this is by design, say `invariants: {{{invariant}: false}}`"]
    return Verdict("invariant", "\n".join(lines), invariant=invariant, blame=blame)


def by_the_reference(reference: str, does_so_too: bool | None) -> tuple[Blame | None, str]:
    """Returns who is to blame, and why. `does_so_too` is None where the reference cannot run the file."""
    if does_so_too is None:
        return None, f"{reference} cannot run it"
    if does_so_too:
        return "model", f"it does the same on {reference}"
    return "runtime", f"the file does not do this on {reference}"
