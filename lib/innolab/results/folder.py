"""Write and read a run folder. A file is replaced whole or not at all, so a crash never leaves a torn one."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from innolab import paths
from innolab.errors import LabError
from innolab.results.run import Run
from innolab.results.schema import ALWAYS, COLUMNS

FORMAT_VERSION = 1
_FORMULA = r"^(?='*(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$)))"  # text that a spreadsheet would evaluate


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is complete and on disk."""
    scratch = path.with_name(f".{path.name}.part")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise LabError(
            f"Cannot write {paths.shown(path)}: {error.strerror}. What was stored before is kept; "
            "make room or choose another folder, and run the same command again."
        ) from None
    finally:
        if scratch.exists():
            scratch.unlink()


def create(folder: Path, manifest: Mapping[str, Any]) -> None:
    """Lay out an empty run in a folder that is new or empty."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        occupied = any(not entry.name.endswith(".part") for entry in folder.iterdir())
    except OSError as error:
        raise LabError(f"Cannot use {folder} as the run folder: {error.strerror}. Choose another.") from None
    if occupied:
        raise LabError(f"{folder} is not empty, and is never overwritten. Choose a new folder.")
    write_manifest(folder, manifest)
    for name, columns in COLUMNS.items():
        write_table(folder, name, pd.DataFrame(columns=columns))


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1, default=str)
    write_text(folder / "manifest.json", text + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_table(folder: Path, name: str, table: pd.DataFrame) -> None:
    with replacing(folder / f"{name}.csv") as scratch:
        _to_csv(table, scratch)


def add_trials(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Append finished trials. trials.csv goes last: a trial exists once it is listed there."""
    for name in sorted(tables, key=lambda name: name == "trials"):
        table, path = tables[name], folder / f"{name}.csv"
        if table.empty:
            continue
        header = list(pd.read_csv(path, nrows=0).columns) if path.exists() else []
        if set(table.columns) <= set(header):
            with replacing(path) as scratch:
                shutil.copyfile(path, scratch)
                _to_csv(table.reindex(columns=header), scratch, mode="a", header=False)
        else:
            stored = [read_table(path, dtype=str)] if header else []
            merged = pd.concat([part.astype(object) for part in (*stored, table)], ignore_index=True)
            write_table(folder, name, merged)


def append(folder: Path, name: str, table: pd.DataFrame) -> None:
    """For a table that grows for hours, and so cannot be rewritten each time. Its columns never change."""
    path = folder / f"{name}.csv"
    try:
        _to_csv(table, path, mode="a", header=not path.exists())
    except OSError as error:
        raise LabError(f"Cannot write {paths.shown(path)}: {error.strerror}. What was stored before is kept.") from None


def supersede(folder: Path, experiments: Collection[str]) -> int:
    """Mark the experiments' trials, which keeps them out of every analysis. Returns how many there were."""
    trials = read_table(folder / "trials.csv", dtype=str)
    marked = trials["experiment"].isin(experiments) & (trials["status"] != "superseded")
    write_table(folder, "trials", trials.assign(status=trials["status"].mask(marked, "superseded")))
    return int(marked.sum())


def drop_orphans(folder: Path) -> None:
    """Remove the rows of a trial that was cut off before it reached trials.csv."""
    tables = {path.stem: read_table(path, dtype=str) for path in folder.glob("*.csv")}
    listed = tables["trials"]["trial_id"] if "trials" in tables else []
    for name, table in tables.items():
        if "trial_id" in table and not (kept := table["trial_id"].isin(listed)).all():
            write_table(folder, name, table[kept])


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8-sig"))
        version = int(manifest["format_version"])
    except OSError as error:
        raise LabError(f"{folder} is not a run folder: cannot read its manifest.json ({error.strerror}).") from None
    except (ValueError, KeyError, TypeError):
        raise LabError(f"{folder / 'manifest.json'} is damaged: it is not JSON with a format_version.") from None
    if version > FORMAT_VERSION:
        raise LabError(f"{folder} has format version {version}, which is newer than this innolab. Upgrade innolab.")
    return manifest


def read_run(folder: str | Path) -> Run:
    """Open a run folder, measured or imported."""
    folder = paths.locate(folder)
    manifest = read_manifest(folder)
    tables = {name: pd.DataFrame(columns=columns) for name, columns in COLUMNS.items()}
    text = dict.fromkeys(manifest.get("text_columns", []), str)
    for path in folder.glob("*.csv"):
        table = tables[path.stem] = read_table(path, text if path.stem == "trials" else None)
        if missing := [column for column in COLUMNS.get(path.stem, []) if column not in table]:
            raise LabError(f"{path} lacks the column {missing[0]}. Restore the file as innolab wrote it.")
    if manifest.get("hosts"):  # measured and not imported: what an earlier release did not record is empty
        tables["trials"] = tables["trials"].assign(**{name: np.nan for name in ALWAYS if name not in tables["trials"]})
    return Run(tables, manifest)


def read_table(path: Path, dtype: Any = None) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=dtype, keep_default_na=False, na_values=[""], low_memory=False)
    except (OSError, ValueError) as error:
        raise LabError(f"Cannot read {path}: {error}") from None
    return _replace_in_text(table, "^'" + _FORMULA[1:], "")


def _to_csv(table: pd.DataFrame, path: Path, **options: Any) -> None:
    _replace_in_text(table, _FORMULA, "'").to_csv(path, index=False, lineterminator="\n", **options)


def _replace_in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    table = table.copy(deep=False)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            texts = pd.Series([value for value in table[name].unique() if isinstance(value, str)], dtype=object)
            changes = zip(texts, texts.replace(pattern, replacement, regex=True), strict=True)
            if changed := {old: new for old, new in changes if old != new}:
                table[name] = table[name].astype(object).map(lambda value, to=changed: to.get(value, value))
    return table
