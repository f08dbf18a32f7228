"""Runs a batch's cases through one session, and decides what each fault means for the cases after it."""

import re
from collections.abc import Callable
from typing import Any

from suiterun.backends.wire import Values
from suiterun.contents import Contents
from suiterun.errors import some
from suiterun.plan.jobs import Case, Recipe, Setup
from suiterun.schedule import probe
from suiterun.schedule.session import Session
from suiterun.schedule.station import DeviceLost, Station
from suiterun.schedule.worker import Fault
from suiterun.values.dtypes import cast_floats
from suiterun.values.inputs import make_inputs

_IN_A_ROW = 3
_DEVICE_ERROR = re.compile(r"CUDA|CUDNN|CUBLAS|\bHIP|\bhip[A-Z]|rocblas|MIOpen|[Dd]evice.{0,10}lost|[Oo]ut of memory")
_HEAVY = re.compile(r"Conv(?!ert)|MatMul|Gemm|Einsum|LSTM|GRU|RNN|Attention")


def feeds_for(recipe: Recipe, case: Case, draw: int, contents: Contents) -> Values:
    if case.data is None:
        feeds = make_inputs(recipe.rules, case.dims, recipe.seed, draw)
        contents.confirm(recipe.paths())
        return feeds
    from suiterun.models.pairing import read_inputs

    feeds = read_inputs(case.data, recipe.facts)
    contents.confirm(case.data.paths("input"))
    return feeds


def cast_for(setup: Setup, feeds: Values) -> Values:
    """Inputs that were made for the reference's model, in this model's float widths."""
    declared = setup.model.facts.inputs
    return {name: cast_floats(value, declared[name].dtype) for name, value in feeds.items() if name in declared}


def offload_problem(loaded: dict[str, Any], least: float | None) -> str | None:
    """What breaks the `min_offload` rule, given the reply to a load."""
    if "provider" not in loaded or not (total := sum(loaded["nodes"].values())):
        return None
    provider, left = loaded["provider"], loaded["left"]
    taken = total - len(left)
    if least is not None:
        culprits, rule = (left if taken < least * total else []), f"`min_offload` is {least:g}"
    elif taken:
        culprits, rule = [node for node in left if _HEAVY.search(node[2])], "it must take all of the heavy ones"
    else:
        culprits, rule = left, "it must take at least one"
    if not culprits:
        return None
    places = " and ".join(sorted({place for place, _, _ in culprits}))
    names = some((f"{name} ({op})" if name else op for _, name, op in culprits), 10)
    return f"{provider} took {taken} of {total} nodes, but {rule}; left on {places}: {names}"


class Runner:
    def __init__(self, station: Station, setup: Setup, recipe: Recipe, label: str, profile: bool = False) -> None:
        self.station, self.setup, self.recipe = station, setup, recipe
        self.session = Session(station, setup, label, profile)
        self.ended: Fault | None = None  # Once set, every further case gets this without being tried.
        self.notes: list[str] = []
        self._last_fault: Fault | None = None
        self._timeouts = self._kills = 0
        self._history: list[tuple[Case, int]] = []  # What this session has run.
        self._fallback: str | None = None

    def feeds(self, case: Case, draw: int) -> Values:
        return feeds_for(self.recipe, case, draw, self.station.cache.contents)

    def infer(self, case: Case, draw: int, feeds: Values, meanwhile: Callable[[], None] | None = None) -> Values:
        self._last_fault = None
        if self.ended:
            raise self.ended.with_traceback(None)
        try:
            outputs = self._confirmed(case, draw, feeds, meanwhile)
        except Fault as fault:
            self._last_fault = fault
            self._after(fault)
            raise
        self._timeouts = self._kills = 0
        return outputs

    def may_retry(self, fault: Fault | None) -> bool:
        """Make ready for another try in a new worker, unless the fault was an earlier case's."""
        if fault is not None and fault is not self._last_fault:
            return False
        self.station.drop_worker()
        self.ended, self._timeouts = None, max(self._timeouts - 1, 0)
        return True

    def _once(self, case: Case, draw: int, feeds: Values, meanwhile: Callable[[], None] | None) -> Values:
        if self.recipe.facts.digest != self.setup.model.facts.digest:
            feeds = cast_for(self.setup, feeds)
        if self.session.load(feeds, case.dims, meanwhile):
            self._history = []
            self._fallback = offload_problem(self.session.loaded, self.setup.target.min_offload)
        if self._fallback:
            raise Fault("fallback", self._fallback, "load")
        outputs = self.session.run(feeds, case.dims, meanwhile)
        self._history.append((case, draw))
        return outputs

    def _confirmed(self, case: Case, draw: int, feeds: Values, meanwhile: Callable[[], None] | None) -> Values:
        try:
            return self._once(case, draw, feeds, meanwhile)
        except Fault as fault:
            if fault.cause != "crash" or fault.phase == "start" or not self.session.earlier_models:
                raise
            first = f"{fault.message}, in a worker that had served {some(self.session.earlier_models)}"
            # The session's earlier cases run again too, since the crash may need them.
            earlier = self._history if fault.phase == "run" else []
        try:
            for step in earlier:
                self._once(*step, self.feeds(*step), None)
            outputs = self._once(case, draw, feeds, meanwhile)
        except Fault as fault:
            fault.message += " (confirmed in a fresh worker)" if fault.cause == "crash" else ""
            raise
        self.notes.append(f"{first}, but not in a fresh one: an earlier model may have damaged its heap")
        return outputs

    def _after(self, fault: Fault) -> None:
        per_shape = self.setup.shapes == "static" and fault.cause != "unsupported"
        self._timeouts = self._timeouts + 1 if fault.cause == "timeout" else 0
        self._kills += fault.from_outside and fault.phase == "load"
        by_chance = fault.from_outside and self._kills < _IN_A_ROW  # Else the kernel is reclaiming memory.
        if not by_chance and (fault.phase == "start" or (fault.phase == "load" and not per_shape)):
            self.ended = fault
        elif self._timeouts >= _IN_A_ROW:
            self.ended = Fault("cancelled", f"not run: {_IN_A_ROW} cases in a row timed out before it", "run")
        on_gpu = self.station.device is not None and self.setup.target.vendor != "none"
        named = fault.cause in ("load", "run", "unsupported") and _DEVICE_ERROR.search(fault.message)
        if named or (on_gpu and fault.cause in ("run", "crash", "timeout", "memory", "unavailable")):
            self.station.drop_worker()  # A device error is sticky: nothing works in that process again.
            if on_gpu:
                self._check_device(fault)

    def _check_device(self, after: Fault) -> None:
        try:
            probe.check(self.setup.target, self.station)
        except Fault as fault:
            self.station.drop_worker()
            raise DeviceLost(
                f"after {self.session.label} failed on {self.setup.target.name} ({after.message}), "
                f"it no longer runs the test model: {fault.message}"
            ) from None
