"""Turns each figure of merit into a measurement of its own, named BENCHMARK.METRIC."""

from typing import Any, Dict, List, Optional

from mitigauge.node.schema import Measurement, Metric, Values

#: Wider than the range of times, since a rate may be in bytes or operations a second.
SMALLEST, LARGEST = 1e-24, 1e24


def as_seconds(value: float, better: str) -> float:
    """Return the time for one unit of work, so that a slowdown always means extra time."""
    return 1 / value if better == "higher" else value


def fault(name: str, found: Any) -> Optional[str]:
    """Say why a run's text or number is not a valid figure of merit, or return None if it is."""
    if found is None:
        return f"gave no {name}"
    try:
        if SMALLEST <= float(found) <= LARGEST:
            return None
    except (TypeError, ValueError, OverflowError):
        pass
    return f"gave {str(found)[:60]!r} for {name}, which must be a number above zero"


def split(
    measurement: Measurement, metrics: Dict[str, Metric], wall_time: bool = True
) -> List[Measurement]:
    """Return the measurement, if its wall time is judged, and one more for each metric.

    It takes the key `metrics` out of each run: the values by name. One bad value fails them all.
    """
    runs = measurement["warmups"] + measurement["runs"]
    found = [run.pop("metrics", {}) for run in runs]
    if measurement["status"] != "ok" or not metrics:
        return [measurement]
    for number, values in enumerate(found, 1):
        for why in filter(None, (fault(name, values.get(name)) for name in metrics)):
            reason = f"Run {number} of {measurement['benchmark']} on {measurement['node']} {why}."
            measurement.update({"status": "failed", "reason": reason, "warmups": [], "runs": []})
            return [measurement]
    parts = [measurement] if wall_time else []
    warmups = len(measurement["warmups"])
    for name, metric in metrics.items():
        own = [_run(run, float(values[name]), metric) for run, values in zip(runs, found)]
        part = measurement.copy()
        part["benchmark"] = f"{measurement['benchmark']}.{name}"
        part["metric_of"] = measurement["benchmark"]
        part["unit"], part["better"] = metric["unit"] or "(no unit)", metric["better"]
        part["warmups"], part["runs"] = own[:warmups], own[warmups:]
        parts.append(part)
    return parts


def _run(timed: Values, value: float, metric: Metric) -> Values:
    seconds = as_seconds(value, metric["better"])
    kept: Values = {key: timed[key] for key in ("started", "trial") if key in timed}
    return {"value": value, "seconds": seconds, **kept}


def asked_as(measurement: Measurement) -> str:
    """Return the benchmark's name in the plan. For a metric, that is the benchmark that gave it."""
    return measurement.get("metric_of") or measurement["benchmark"]
