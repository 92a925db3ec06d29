"""A plan's summary in words, the same when it is run and when it is replayed."""

from typing import Any

from innolab import progress


def describe(name: str, summary: dict[str, Any], stored: str = "") -> str:
    """`stored` takes the place of the first line, where nothing is left to measure."""
    method = "side by side on swapped CPUs" if summary.get("side_by_side") else "each arm alone"
    method = f"paired slices of {summary['slice_s'] * 1000:.0f} ms or more" if summary["slice_s"] else method
    loading_s = 0 if stored else summary.get("loading_s")
    lines = [
        stored
        or f"{name}: {summary['arms']} arm{'s' * (summary['arms'] != 1)} × {summary['repeats']} "
        f"repeat{'s' * (summary['repeats'] != 1)}, {method}; about {progress.duration(summary['seconds'])}, "
        f"{progress.size(summary['memory_bytes'])} of memory, {progress.size(summary['disk_bytes'])} of disk",
        *([f"Of that time, about {progress.duration(loading_s)} goes to loading the data, once."] if loading_s else []),
        *(f"Emulated disk: {disk}." for disk in summary.get("emulated_disks", [])),
        *summary["notes"],
    ]
    reasons = [skip["reason"] for skip in summary["skipped"]]
    lines += [f"{reasons.count(reason)} left out: {reason}" for reason in dict.fromkeys(reasons)]
    return "\n  ".join(lines)


def moment(stamp: str) -> str:
    """A time in the manifest, for a sentence."""
    return f"on {stamp[:10]} at {stamp[11:16]} UTC"
