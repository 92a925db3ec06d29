"""What a stall ran into: a sign in the counters that comes with it, and is rare while all is well."""

from collections.abc import Iterator

import pandas as pd

_RARE = 1 / 3  # of the samples outside stalls
_NEAR = 0.95  # an age is sampled once a second and falls as soon as flushing starts, so near a limit counts as at it


def causes(stalls: pd.DataFrame, counters: pd.DataFrame, disk_mb_per_s: float | None, io_capacity: float) -> list[str]:
    """A cause for each of one trial's stalls."""
    if counters.empty or stalls.empty:
        return ["unknown"] * len(stalls)
    during = [counters["t_s"].between(stall.start_s - 0.5, stall.end_s + 1) for stall in stalls.itertuples()]
    calm = ~pd.concat(during, axis=1).any(axis=1)
    signs = _signs(counters, disk_mb_per_s, io_capacity)
    telling = [(cause, seen) for cause, seen in signs if not seen[calm].mean() > _RARE]
    return [next((cause for cause, seen in telling if seen[stall].any()), "none of these") for stall in during]


def _signs(counters: pd.DataFrame, disk_mb_per_s: float | None, io_capacity: float) -> Iterator[tuple[str, pd.Series]]:
    age, flushed = counters["modified_age_bytes"], counters["pages_flushed_per_s"]
    if age.isna().all():
        # MySQL 5.5 shows only the checkpoint's age, which passes the limits harmlessly when the checkpoint merely lags.
        burst = (flushed > max(2 * flushed.median(), 1.5 * io_capacity)) | flushed.isna().all()
        age = counters["checkpoint_age_bytes"].where(burst | burst.shift(-1, fill_value=False))
    yield "checkpoint limit", age >= _NEAR * counters["async_limit_bytes"]
    yield "checkpoint limit", age >= 0.99 * counters["sync_limit_bytes"]
    yield "no free pages", counters["free_page_waits_per_s"] > 0
    pool_full = counters["free_pages"] <= 0.002 * counters["pool_pages"]
    yield "no free pages", pool_full & (counters["pool_misses_per_s"] > 0)
    if disk_mb_per_s:
        yield "disk saturated", counters["disk_write_bytes_per_s"] >= 0.8 * 2**20 * disk_mb_per_s
    else:
        yield "disk saturated", counters["disk_busy_s_per_s"] >= 0.9
