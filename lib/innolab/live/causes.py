"""What a stall ran into: a sign in the counters that comes with it, and is rare while all is well."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

REDO, PAGES, DISK = "checkpoint limit", "no free pages", "disk saturated"
ROWS, TABLES, USER = "row locks", "table or metadata locks", "user locks"
UNNAMED = ("none of these", "unknown")
HELD_UP = 2.5  # times the usual gap between samples; after a longer one, the server had kept even the sampler waiting

_RARE = 1 / 3  # of the samples outside stalls
_NEAR = 0.95  # an age is sampled once a second and falls as soon as flushing starts, so near a limit counts as at it
_WITHOUT = {  # what cannot be ruled out, where a counter is missing
    "redo limits": ["async_limit_bytes", "sync_limit_bytes", "redo_capacity_bytes"],
    "waits for free pages": ["free_page_waits_per_s"],
    "pending disk requests": ["pending_io", "disk_busy_s_per_s"],
    "waits for row locks": ["row_lock_waiters"],
    "process list": ["table_lock_waiters"],
    "count of running threads, so this may be a pause of the application": ["threads_running"],
}


@dataclass(frozen=True)
class _Sign:
    cause: str
    seen: pd.Series
    figure: pd.Series  # whose highest value during the stall goes into the words
    words: str
    lasting: bool = False  # it must show in half of the samples inside the stall, and not only once near it

    def share(self, samples: pd.Series) -> float:
        """Of those in which its counter was read."""
        return self.seen[samples & self.figure.notna() if self.lasting else samples].mean()


def at_work(counters: pd.DataFrame) -> pd.Series:
    """The threads that are in a statement.

    Without a process list it is those running, less the sampler's own and, in MySQL 8, the event scheduler.
    """
    return counters["threads_at_work"].fillna(counters["threads_running"] - min(2, counters["threads_running"].min()))


def causes(
    stalls: pd.DataFrame, counters: pd.DataFrame, disk_mb_per_s: float | None, io_capacity: float
) -> list[dict[str, str]]:
    """The cause and the evidence for each of one trial's stalls."""
    if counters.empty or stalls.empty:
        return [{"cause": "unknown", "evidence": "There are no counters."}] * len(stalls)
    t_s = counters["t_s"]
    near = [t_s.between(stall.start_s - 0.5, stall.end_s + 1) for stall in stalls.itertuples()]
    held = -t_s.diff(-1) > HELD_UP * t_s.diff().median()  # such a sample ran into the stall, and so belongs to it
    inside = [t_s.between(stall.start_s + 0.01 - 0.02 * held, stall.end_s - 0.01) for stall in stalls.itertuples()]
    calm = ~pd.concat(near, axis=1).any(axis=1)
    telling = [sign for sign in _signs(counters, disk_mb_per_s, io_capacity) if not sign.share(calm) > _RARE]
    lacking = [what for what, names in _WITHOUT.items() if counters[names].isna().all(axis=None)]
    unnamed = "No counter stands out." + f" The data has no {'; no '.join(lacking)}." * bool(lacking)

    def named(near: pd.Series, inside: pd.Series) -> dict[str, str]:
        blind = inside.sum() == 1 and held[inside].all()
        caveat = " The server kept the sampler waiting, so this rests on one sample." * bool(blind)
        for sign in telling:
            if sign.share(inside) >= 0.5 if sign.lasting else sign.seen[near].any():
                evidence = sign.words.format(sign.figure[near & sign.seen].max())
                return {"cause": sign.cause, "evidence": evidence + caveat}
        return {"cause": UNNAMED[0], "evidence": unnamed + caveat}

    return list(map(named, near, inside))


def _signs(counters: pd.DataFrame, disk_mb_per_s: float | None, io_capacity: float) -> Iterator[_Sign]:
    """In order of precedence. Whoever waits for the disk keeps row locks, so others waiting for those says little."""
    active = at_work(counters).clip(lower=1)
    tables, rows = counters["table_lock_waiters"], counters["row_lock_waiters"]
    for_rows = "Up to {:.0f} threads waited for row locks."
    yield _Sign(TABLES, tables >= active / 2, tables, "Up to {:.0f} threads waited for a table's lock.", lasting=True)
    names = counters["user_lock_waiters"]
    yield _Sign(USER, names >= active / 2, names, "Up to {:.0f} threads waited in GET_LOCK.", lasting=True)
    yield _Sign(ROWS, (rows > 0) & (rows >= active), rows, for_rows, lasting=True)
    yield from _of_the_redo_log(counters, io_capacity)

    waits, misses = counters["free_page_waits_per_s"], counters["pool_misses_per_s"]
    yield _Sign(PAGES, waits > 0, waits, "Threads had to wait for a free page, up to {:,.0f} times a second.")
    pool_full = counters["free_pages"] <= 0.002 * counters["pool_pages"]
    yield _Sign(PAGES, pool_full & (misses > 0), misses, "No page was free while up to {:,.0f} a second were needed.")

    written, busy = counters["disk_write_bytes_per_s"] / 2**20, counters["disk_busy_s_per_s"]
    if disk_mb_per_s:
        yield _Sign(DISK, written >= 0.8 * disk_mb_per_s, written, "The disk wrote up to {:,.0f} MB a second.")
    else:
        yield _Sign(DISK, busy >= 0.9, busy.clip(upper=1), "The disk was busy up to {:.0%} of the time.")
    pending, committing = counters["pending_io"], counters["threads_committing"]
    yield _Sign(DISK, committing >= active / 2, committing, "Up to {:.0f} threads waited in COMMIT.", lasting=True)
    yield _Sign(DISK, pending > 0, pending, "Up to {:.0f} reads, writes or syncs stayed pending.", lasting=True)

    yield _Sign(ROWS, rows >= active / 2, rows, for_rows, lasting=True)
    # A capture of the status has no process list, and so only these two hints.
    waits, locking = counters["table_lock_waits_per_s"], counters["table_locking_statements_per_s"]
    yield _Sign(TABLES, waits > 0, waits, "Up to {:,.0f} requests a second had to wait for a table lock.")
    words = (
        "A LOCK TABLES, FLUSH or change of a table began with it, and threads piled up with no row lock in their way."
    )
    yield _Sign(TABLES, (locking > 0) & tables.isna().all(), locking, words)


def _of_the_redo_log(counters: pd.DataFrame, io_capacity: float) -> Iterator[_Sign]:
    age, flushed = counters["modified_age_bytes"], counters["pages_flushed_per_s"]
    if age.isna().all():
        # MySQL 5.5 shows only the checkpoint's age, which passes the limits harmlessly when the checkpoint merely lags.
        burst = (flushed > max(2 * flushed.median(), 1.5 * io_capacity)) | flushed.isna().all()
        age = counters["checkpoint_age_bytes"].where(burst | burst.shift(-1, fill_value=False))
    for name, least in (("async", _NEAR), ("sync", 0.99)):
        share = age / counters[f"{name}_limit_bytes"]
        yield _Sign(REDO, share >= least, share, f"The redo log's age reached {{:.0%}} of its {name} flush limit.")
    # MySQL 8 stops writers by the checkpoint's age, and with a small log it does so just short of three quarters.
    share = counters["checkpoint_age_bytes"] / counters["redo_capacity_bytes"]
    yield _Sign(REDO, share >= _NEAR * 0.75, share, "The redo log was {:.0%} full, and InnoDB never lets it fill.")
