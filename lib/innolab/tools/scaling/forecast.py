"""Throughput by threads and cores, from the lines that two connections share. runbooks/forecast.md explains it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from innolab.errors import LabError

# What neither a trace nor two cores can tell: the central value, the lowest and the highest.
ASSUMED = {
    "user_share": (0.5, 0.35, 0.65),  # of one thread's round trip, the part that the traced instructions take
    "hyperthread": (0.25, 0.1, 0.4),  # what a core's second thread adds to it
    "doubling": (0.95, 0.92, 0.98),  # the speed that each core keeps when twice as many are busy
    "remote": (3.0, 2.0, 4.0),  # a move between sockets, as a multiple of one within a socket
    "overlap": (4.0, 2.0, 6.0),  # the lines of another transaction that a core fetches at once
}
_BAND = (0.05, 0.95)
_BUSY = 0.8  # from this utilisation on, a lock is the limit


@dataclass(frozen=True)
class Machine:
    cores: int
    threads_per_core: int = 1
    sockets: int = 1

    @classmethod
    def parse(cls, text: str) -> "Machine":
        parts = [
            re.fullmatch(r"\s*(cores|threads_per_core|sockets)\s*=\s*([1-9]\d*)\s*", one) for one in text.split(",")
        ]
        given = {part[1]: int(part[2]) for part in parts if part}
        if len(given) < len(parts) or given.get("cores", 0) < given.get("sockets", 1):
            raise LabError(
                f"{text!r} does not describe a machine. Give the cores of all its sockets together, and if you like "
                "threads_per_core and sockets, as in cores=40,threads_per_core=2,sockets=2."
            )
        return cls(**given)


def forecast(
    lines: pd.DataFrame,
    costs: pd.DataFrame,
    machine: str,
    one_thread: float,
    threads: Sequence[int],
    statements: int = 1,
) -> pd.DataFrame:
    """For each number of threads: the `predicted` transactions a second, a band from `low` to `high`, and the `limit`.

    `lines` is from shared_lines, and `costs` from handover_costs. `one_thread` is the machine's transactions a second
    with one connection, and a transaction has `statements` round trips.
    """
    target = Machine.parse(machine)
    if not (one_thread > 0 and len(threads) and min(threads) >= 1 and len(lines)):
        raise LabError("A forecast needs some shared lines, a speed above 0, and numbers of threads from 1 up.")
    queues, cases = _queues(lines), _cases(costs)
    rates, utilisation = _solve(queues, cases, target, 1e9 / one_thread, max(threads), statements)
    rows = []
    for count in threads:
        rate, busy = rates[count - 1], utilisation[count - 1]
        limit = "CPUs" if count >= target.cores else "threads"
        limit = queues.label.iloc[busy.argmax()] if busy.max() >= _BUSY else limit
        low, high = np.quantile(rate, _BAND)
        rows.append(
            (count, rate[0], min(low, rate[0]), max(high, rate[0]), limit, queues.label.iloc[busy.argmax()], busy.max())
        )
    return pd.DataFrame(rows, columns=["threads", "predicted", "low", "high", "limit", "busiest", "utilisation"])


def _queues(lines: pd.DataFrame) -> pd.DataFrame:
    """A row for each line, with what one more open transaction adds to the time for which it is held."""
    lines = lines.assign(open=lines.get("open", 0), copies=lines.get("copies", 1))
    fewest, most = (lines[lines.open == count].set_index("line") for count in (lines.open.min(), lines.open.max()))
    if fewest.index.has_duplicates:
        raise LabError("A forecast takes the lines of one engine and one workload, and these hold several.")
    exclusive, held = fewest.lock == "exclusive", ["held_instructions", "held_lines"]
    growth = (most[held].reindex(fewest.index) - fewest[held]) / max(1, lines.open.max() - lines.open.min())
    growth = growth.fillna(0).clip(lower=0).mul(exclusive, axis=0)
    first_function = fewest.functions.str.split(", ").str[0]
    return fewest.assign(
        label=fewest.name.where(fewest.name.fillna("") != "", first_function),
        handovers=fewest.taken * exclusive,
        # Each atomic instruction on a line that is no exclusive lock has to fetch that line.
        moves=fewest.moved_lines.where(exclusive, fewest.atomics.clip(lower=1)),
        held_instructions=fewest.held_instructions * exclusive,
        more_instructions=growth.held_instructions,
        more_lines=growth.held_lines,
    )


def _cases(costs: pd.DataFrame) -> pd.DataFrame:
    """The central case, and then every combination of the extremes."""
    measured = costs.groupby("operation").ns.agg(["median", "min", "max"])
    if not {"move_line", "spin", "sleep"} <= set(measured.index):
        raise LabError("A forecast needs the table of lab.handover_costs as its costs.")
    values = ASSUMED | {str(name): tuple(row) for name, row in measured.iterrows()}
    central = [one[0] for one in values.values()]
    return pd.DataFrame([central, *itertools.product(*(one[1:] for one in values.values()))], columns=list(values))


def _solve(
    queues: pd.DataFrame, cases: pd.DataFrame, machine: Machine, round_trip: float, most: int, statements: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mean value analysis of a closed network, in nanoseconds: a thread that arrives at a line finds the queue that
    there was with one thread fewer. Returns the rate of each case, and the central case's utilisation of each line."""
    case = {name: values.to_numpy()[:, None] for name, values in cases.items()}
    line = {name: values.to_numpy(float) for name, values in queues.select_dtypes("number").items()}
    cpus = machine.cores * machine.threads_per_core
    instruction = round_trip * case["user_share"] / line["instructions"][0]
    distance = 1 + (case["remote"] - 1) * (1 - 1 / machine.sockets)
    held = line["held_instructions"] * instruction
    moves, handovers = distance * line["moves"] * case["move_line"], distance * line["handovers"] * case["spin"]
    visit = (
        line["more_instructions"] * instruction + line["more_lines"] * distance * case["move_line"] / case["overlap"]
    )
    # A thread that waits for a lock has a transaction open, unless it is there to begin one.
    waits_open = 1 - 1 / np.maximum(line["handovers"], 1)
    work = round_trip - held.sum(axis=1, keepdims=True)

    queue, busy = np.zeros_like(held), np.zeros_like(held)
    rates, utilisation = [], []
    for threads in range(1, most + 1):
        running = threads - queue.sum(axis=1, keepdims=True)
        opened = (queue * waits_open).sum(axis=1, keepdims=True) + (running - 1) * (1 - 1 / statements)
        # Threads that spin on a lock keep pulling its line away, but they pause, so not each of them every time.
        spinning = np.minimum(queue / line["copies"], cpus)
        passing = moves + handovers * np.sqrt(1 + spinning)
        service = held + passing * (1 - 1 / min(threads, cpus)) + visit * opened
        at_lines = service * (1 + queue / line["copies"])
        # With more threads than CPUs, one that finds a lock taken is likely to give its CPU up.
        sleeps = (line["handovers"] * busy).sum(axis=1, keepdims=True) * max(0, 1 - cpus / threads)
        cores = np.minimum(running, machine.cores)
        capacity = cores + case["hyperthread"] * (np.minimum(running, cpus) - cores)
        at_cpus = (work + sleeps * case["sleep"]) * running / (capacity * case["doubling"] ** np.log2(cores))
        rate = threads / (at_cpus + at_lines.sum(axis=1, keepdims=True))
        queue, busy = rate * at_lines, np.minimum(1, rate * service / line["copies"])
        rates.append(1e9 * rate[:, 0])
        utilisation.append(busy[0])
    return np.array(rates), np.array(utilisation)
