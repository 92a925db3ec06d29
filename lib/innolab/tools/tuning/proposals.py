"""Settings worth trying, from a trial's counters. None of them gives up durability."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from innolab import progress, sizes
from innolab.host import machine
from innolab.servers import dialect
from innolab.servers.engines import Engine

_MB = 2**20
_MANY_ROWS = 50
_REDO_FOR_S = 120


class Proposal(NamedTuple):
    setting: str
    value: str
    why: str


def propose(trial: pd.Series, counters: pd.DataFrame, variables: Mapping[str, str], engine: Engine) -> list[Proposal]:
    """`counters` has the trial's measured seconds, as rates, and `variables` the settings that it ran with."""
    numbers = {name: value for name, text in variables.items() if not isinstance(value := dialect.normal(text), str)}
    rates = counters.mean(numeric_only=True)
    most_redo = (4000 if dialect.lacks(engine, "large_redo") else 4096) * _MB
    found = [
        *_memory(trial, rates, numbers),
        *_flushing(counters, rates, numbers, most_redo),
        *_brakes(trial, rates, numbers),
    ]
    return [one for one in found if one.setting in variables or one.setting == "innodb_redo_log_capacity"]


def _memory(trial: pd.Series, rates: pd.Series, now: Mapping[str, float]) -> Iterator[Proposal]:
    pool, misses = now["innodb_buffer_pool_size"], rates.pool_misses_per_s / trial.tps
    known = not math.isnan(rates.data_size_bytes)
    if misses > 0.005 and (rates.data_size_bytes > 0.85 * pool if known else rates.free_pages < 0.2 * rates.pool_pages):
        wanted = min(1.25 * rates.data_size_bytes, 0.6 * machine.memory_bytes()) if known else 2 * pool
        if (size := math.ceil(wanted / (128 * _MB)) * 128 * _MB) > pool:
            against = f", as {progress.size(rates.data_size_bytes)} of data do not fit in {progress.size(pool)}" * known
            yield Proposal(
                "innodb_buffer_pool_size", _size(size), f"a transaction reads {misses:.2g} pages from disk{against}"
            )
    for setting, counter, least, what in (
        ("innodb_log_buffer_size", "log_buffer_waits", 64 * _MB, "a transaction waits for room in the log buffer"),
        ("sort_buffer_size", "sort_merges", 2 * _MB, "a sort spills to disk"),
        ("tmp_table_size", "disk_temp_tables", 64 * _MB, "a temporary table goes to disk"),
        ("max_heap_table_size", "disk_temp_tables", 64 * _MB, "a temporary table goes to disk"),
    ):
        if (rate := rates[f"{counter}_per_s"]) >= 1 and now.get(setting, least) < least:
            yield Proposal(setting, _size(least), f"{what} {rate:,.0f} times a second")
    if rates.tables_opened_per_s >= 20 and now["table_open_cache"] < 4000:
        yield Proposal("table_open_cache", "4000", f"{rates.tables_opened_per_s:,.0f} tables are opened a second")


def _flushing(counters: pd.DataFrame, rates: pd.Series, now: Mapping[str, float], most_redo: int) -> Iterator[Proposal]:
    lsn = counters.dropna(subset="lsn")
    written = (lsn.lsn.iloc[-1] - lsn.lsn.iloc[0]) / (lsn.t_s.iloc[-1] - lsn.t_s.iloc[0]) if len(lsn) > 1 else 0
    files = now.get("innodb_log_files_in_group", 1)
    capacity = now.get("innodb_redo_log_capacity") or now.get("innodb_log_file_size", 0) * files
    if written and capacity < min(written * _REDO_FOR_S / 2, most_redo):
        size = min(2 ** math.ceil(math.log2(written * _REDO_FOR_S)), most_redo)
        why = f"{written / _MB:.1f} MB a second fill a log of {progress.size(capacity)} in {capacity / written:.0f} s"
        yield Proposal("innodb_redo_log_capacity", _size(size), why)
    flushed, allowed = rates.pages_flushed_per_s, now["innodb_io_capacity"]
    if flushed > 1.5 * allowed:
        why = f"{flushed:,.0f} pages a second are written, where the background is allowed {allowed:,.0f}"
        wanted = int(float(f"{1.5 * flushed:.1g}"))
        yield Proposal("innodb_io_capacity", str(wanted), why)
        if now.get("innodb_io_capacity_max", math.inf) < wanted:
            yield Proposal("innodb_io_capacity_max", str(2 * wanted), "it must not be below innodb_io_capacity")
    limit = now["innodb_max_dirty_pages_pct"]
    if limit < 75 and flushed > 50 and 100 * rates.dirty_pages / rates.pool_pages > 0.7 * limit:
        yield Proposal(
            "innodb_max_dirty_pages_pct", "90", f"dirty pages are held at their limit of {limit:g}% by writing"
        )


def _brakes(trial: pd.Series, rates: pd.Series, now: Mapping[str, float]) -> Iterator[Proposal]:
    writes = rates[["updates_per_s", "inserts_per_s", "deletes_per_s"]].sum()
    if 0 < (admitted := now.get("innodb_thread_concurrency", 0)) < trial.threads:
        yield Proposal(
            "innodb_thread_concurrency", "0", f"only {admitted:g} of {trial.threads} connections may enter InnoDB"
        )
    if writes and now.get("query_cache_type") and now.get("query_cache_size"):
        yield Proposal(
            "query_cache_type", "OFF", f"{writes:,.0f} writes a second empty the query cache, under one lock"
        )
    if writes and (delay := now.get("binlog_group_commit_sync_delay")):
        yield Proposal("binlog_group_commit_sync_delay", "0", f"each commit is made to wait {delay:,.0f} µs")
    if now.get("general_log"):
        yield Proposal("general_log", "OFF", f"all {trial.qps:,.0f} statements a second are logged")
    if now.get("slow_query_log") and 1000 * now["long_query_time"] < trial.p50_ms * trial.tps / trial.qps:
        yield Proposal("long_query_time", "1", "most statements count as slow, and are logged")


def _size(count: float) -> str:
    return sizes.tidy(f"{int(count) // _MB}M")


def beyond_settings(trial: pd.Series, scripts: pd.DataFrame, counters: pd.DataFrame) -> list[str]:
    """What could still help, in sentences."""
    spent = (scripts.transactions * scripts.mean_ms).dropna()
    advice = []
    if len(spent) > 1 and spent.max() > 0.4 * spent.sum():
        top = scripts.loc[spent.idxmax()]
        cure = f"It examines {top.rows_examined:,.0f} rows each time; the what_if notebook can try an index for it."
        if not top.rows_examined > _MANY_ROWS:
            cure = "It examines few rows, so no index will help. Run it less often or, if it writes, commit in batches."
        advice.append(
            f"The script {top.script} takes {spent.max() / spent.sum():.0%} of the time in "
            f"{top.transactions / scripts.transactions.sum():.0%} of the transactions. {cure}"
        )
    if counters.row_lock_ms_per_s.mean() / 1000 > 0.2 * trial.threads:
        advice.append(
            "The connections spend much of their time waiting for each other's rows. Shorten the transactions."
        )
    by_limit = {
        "server CPU": "The server's CPUs are full, so it takes cheaper statements, fewer of them, or more cores.",
        "client CPU": "The load's own client is the limit, so this run says little about the server.",
        "disk": "The disk is the limit. Fewer and larger commits, or a faster disk, would help.",
    }
    return advice + [words for limit, words in by_limit.items() if limit == trial["limit"]]
