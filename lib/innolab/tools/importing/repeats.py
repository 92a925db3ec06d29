"""Keep out of the repeats what is not one: a copy of a run, a quoted example, and a run of another workload."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from innolab.tools.importing.logged import INTERVAL, LoggedRun

WORKLOAD = "logged_workload"  # the column that says what a log's run did
_PLACE = ("source", "line", "repeat")
_LOOK_BACK = 50  # runs of the same throughput, so that a huge file takes linear time
_EXAMPLE_LINES = 5
_EXPLANATION = re.compile(rb"(?im)^[^\w\n]{0,6}(?:where\b[^\w\n]*$|(?:trx|thds|tps)\b[^\n]{0,20}?[-:=] +[a-z]+ [a-z]+)")
_MIX = ("reads", "writes")
_MIX_TOLERANCE = 0.1  # a script that draws its transactions at random never repeats its mix exactly


def without_examples(runs: list[LoggedRun], data: bytes) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """A file's runs, and apart from them the bare interval lines that it only quotes."""
    bare = [run for run in runs if not run.has_header and run.trial["status"] == "failed"]
    short = [run for run in bare if 0 < len(run.interval_rows) <= _EXAMPLE_LINES * len(INTERVAL)]
    if not short:
        return runs, []
    explained = _EXPLANATION.search(data)
    finished = b"".join(run.interval_rows for run in runs if run.trial["status"] == "ok")
    examples = {
        id(run): run
        for run in short
        if explained or len(run.interval_rows) == len(INTERVAL) or run.interval_rows.tobytes() in finished
    }
    return [run for run in runs if id(run) not in examples], list(examples.values())


def without_copies(runs: list[LoggedRun], factors: Sequence[str]) -> tuple[list[LoggedRun], list[str]]:
    """Each run of an arm once, in its fullest copy, and a note on each copy that is left out."""
    seen: dict[tuple[Any, ...], list[LoggedRun]] = defaultdict(list)
    copies: dict[int, str] = {}
    for run in runs:
        trial = run.trial
        figure = trial.get("tps") or trial.get("qps") or trial.get("tpmc") or zlib.crc32(run.interval_rows)
        if not (run.workload and figure):  # two rows of a table may well agree, as they hold so few figures
            continue
        alike = seen[_arm(run, factors), figure]
        kept = next((other for other in alike[-_LOOK_BACK:] if _agree(run, other)), None)
        if kept is None:
            alike.append(run)
            continue
        if _fullness(run) > _fullness(kept):
            alike[:] = [run if other is kept else other for other in alike]
            run, kept = kept, run
        copies[id(run)] = f"{_place(run)}: the run is a copy of the one at {_place(kept)}, and is left out."
    return [run for run in runs if id(run) not in copies], list(copies.values())


def name_workloads(runs: list[LoggedRun], factors: Sequence[str]) -> bool:
    """Give each log's run the name of its workload. Returns whether only that tells some runs apart."""
    logs = [run for run in runs if run.workload]
    stated = {(name, value) for run in logs for name, value in run.workload.items() if name not in (*_MIX, "retried")}
    varying = {name for name, count in Counter(name for name, _ in stated).items() if count > 1}
    kinds: list[tuple[dict[str, Any], str]] = []
    names: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    for run in sorted(logs, key=lambda run: -len(run.workload)):  # a run that says less joins one that says more
        name = next((name for traits, name in kinds[-_LOOK_BACK:] if _same_work(run.workload, traits)), None)
        if name is None:
            name = _name(run.workload, varying)
            kinds.append((run.workload, name))
        run.trial[WORKLOAD] = name
        names[_arm(run, factors), run.trial.get("threads")].add(name)
    return any(len(some) > 1 for some in names.values())


def _arm(run: LoggedRun, factors: Sequence[str]) -> tuple[str, ...]:
    return tuple(str(run.trial.get(name)) for name in factors if name != "threads")


def _agree(one: LoggedRun, other: LoggedRun) -> bool:
    """Whether all that both state is the same. A copy is often only the summary, or a part of it."""
    shared = (one.trial.keys() & other.trial.keys()).difference(_PLACE)
    rows = one.interval_rows.tobytes(), other.interval_rows.tobytes()
    return all(str(one.trial[name]) == str(other.trial[name]) for name in shared) and (
        rows[0] in rows[1] or rows[1] in rows[0]
    )


def _fullness(run: LoggedRun) -> tuple[int, int]:
    return len(run.interval_rows) + len(run.bucket_rows), len(run.trial)


def _place(run: LoggedRun) -> str:
    return f"{run.trial['source']}, line {run.line}"


def _same_work(one: dict[str, Any], other: dict[str, Any]) -> bool:
    # The statements of a transaction that was tried again are counted too.
    tolerance = _MIX_TOLERANCE + max(one.get("retried", 0), other.get("retried", 0))
    return all(
        abs(one[name] - other[name]) <= tolerance * max(one[name], other[name], 0.1)
        if name in _MIX
        else one[name] == other[name]
        for name in (one.keys() & other.keys()) - {"retried"}
    )


def _name(traits: dict[str, Any], varying: set[str]) -> str:
    parts = [
        value if isinstance(value, str) else f"{name} {value}"
        for name, value in traits.items()
        if name in varying and value
    ]
    parts += [
        f"{traits[name]:.{0 if traits[name] >= 10 else 1}f} {name}".replace(".0 ", " ")
        for name in _MIX
        if name in traits
    ]
    return ", ".join(parts) or traits["tool"]
