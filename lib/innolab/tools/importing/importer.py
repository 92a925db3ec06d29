"""Gather the runs of many files, and store them as one run folder."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from innolab.errors import LabError
from innolab.results import folder
from innolab.results.run import Run
from innolab.results.schema import COLUMNS
from innolab.tools.importing import captures, formats, logged, repeats, sources
from innolab.tools.importing.logged import BadLine, LoggedRun, NotResults

Name = str | os.PathLike[str]


def import_logs(files: Name | Iterable[Name], out: Name, pattern: str | None = None, decimal: str | None = None) -> Run:
    """Read logs, status captures and tables of results into a new run folder.

    `files` are files or folders. A `pattern` such as "{engine}/thr{threads}/res.txt" turns parts of each path into
    factors. `decimal` is "." or ",", for a table whose numbers read both ways. Whatever was left out or assumed is
    listed in the manifest, under "notes".
    """
    if decimal not in (None, ".", ","):
        raise LabError(f"The decimal mark must be . or , and not {decimal!r}.")
    given = [Path(os.path.expanduser(name)) for name in ([files] if isinstance(files, str | os.PathLike) else files)]
    runs, notes = _read(sources.find(given, pattern), decimal)
    # Without a pattern, only the file's name tells one arm from another.
    factors = list(dict.fromkeys(factor for run in runs for factor in run.factors))
    factors = list(dict.fromkeys([*([] if pattern else ["source"]), *factors, "threads"]))
    sources_read = list(dict.fromkeys(run.trial["source"] for run in runs))
    runs, copied = repeats.without_copies(runs, factors)
    runs, joined = captures.join(runs, factors)
    notes += [*copied, *joined]
    if repeats.name_workloads(runs, factors):
        factors.insert(len(factors) - 1, repeats.WORKLOAD)
        notes.append(f"Some runs did different work, so they are not repeats. {repeats.WORKLOAD} tells them apart.")
    texts = (name for run in runs for name, value in run.trial.items() if isinstance(value, str))
    manifest = {
        "study": "import",
        "parameters": {"pattern": pattern, "decimal": decimal},
        "experiments": {"import": {"factors": factors}},
        "sources": sources_read,
        "text_columns": list(dict.fromkeys(texts)),  # so that the levels 8.1 and 8.10 are read back apart
        "notes": notes,
    }
    out = Path(os.path.expanduser(out))
    folder.create(out, manifest)
    try:
        _write(out, runs, factors)
    except BaseException:
        for name in ("manifest.json", *(f"{table}.csv" for table in COLUMNS)):  # so that the import can be repeated
            (out / name).unlink(missing_ok=True)
        raise
    del runs
    return folder.read_run(out)


def _read(found: list[sources.Source], decimal: str | None) -> tuple[list[LoggedRun], list[str]]:
    runs: list[LoggedRun] = []
    notes = []
    for source in found:
        try:
            own = formats.read_runs(source.path, decimal)
            for run in own:
                _describe(run, source)
        except LabError as error:
            if source.was_named or not isinstance(error, NotResults):
                raise LabError(f"{source.path}{',' if isinstance(error, BadLine) else ''} {error}") from None
            notes.append(f"Passed over: {source.name} {error}")
            continue
        runs += own
        first_lines = {note: line for run in reversed(own) for note, line in run.notes.items()}
        notes += [f"{source.name}, line {line}: {note}." for note, line in first_lines.items()]
    if not runs:
        raise LabError(f"None of the {len(found)} files holds results. {notes[0].removeprefix('Passed over: ')}")
    return runs, notes


def _describe(run: LoggedRun, source: sources.Source) -> None:
    for name, value in source.factors.items():
        if str(run.trial.get(name, value)) != str(value):
            cause = f"{name} is {run.trial[name]} here and {value} in the path. Use another name in the pattern."
            raise BadLine(run.line, cause)
    run.trial |= {**source.factors, "source": source.name, "line": run.line}
    run.factors = [*(name for name in source.factors if name != "repeat"), *run.factors]


def _write(out: Path, runs: list[LoggedRun], factors: list[str]) -> None:
    intervals = logged.interval_table(runs)
    intervals.insert(2, "phase", pd.Series("measure", intervals.index, dtype="category"))
    folder.write_table(out, "intervals", intervals)
    folder.write_table(out, "latency", logged.latency_table(runs))
    folder.write_table(out, "metrics", logged.metric_table(runs))
    folder.write_table(out, "trials", _trial_table(runs, factors))


def _trial_table(runs: list[LoggedRun], factors: list[str]) -> pd.DataFrame:
    trials = pd.DataFrame([run.trial for run in runs], dtype=object)  # as objects, integers stay so beside a gap
    trials = trials.reindex(columns=list(dict.fromkeys([*COLUMNS["trials"], *factors, *trials.columns])))
    counted = trials.groupby([trials[name].map(str) for name in factors]).cumcount() + 1
    repeats = [stated if isinstance(stated, int) else n for stated, n in zip(trials["repeat"], counted, strict=True)]
    return trials.assign(trial_id=trials.index + 1, experiment="import", repeat=repeats)
