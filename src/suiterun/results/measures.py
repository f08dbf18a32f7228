"""A measure of a loss, in words."""

from suiterun.results.records import Measure


def figure(value: float) -> str:
    """Shows three digits of a value's distance from 1, where that is what matters."""
    if 0.9 < value < 1.1 and value != 1:
        return f"{value:.{min(len(f'{1 / abs(1 - value):.0f}') + 2, 9)}f}"
    return f"{value:.3g}"


def interval(measure: Measure) -> str:
    return "" if measure.low is None or measure.high is None else f"{figure(measure.low)} to {figure(measure.high)}"


def limit(measure: Measure) -> str:
    return "" if measure.limit is None else f"at {'most' if measure.is_ceiling else 'least'} {measure.limit:g}"


def measure_in_words(measure: Measure) -> str:
    words = f"`{measure.name}` is {figure(measure.value)}" + (f" (95%: {own})" if (own := interval(measure)) else "")
    return f"{words}, {'and' if measure.is_met else 'but'} must be {limit(measure)}" if limit(measure) else words
