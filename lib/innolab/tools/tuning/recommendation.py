"""The text of recommended.cnf."""

import re
import textwrap
from collections.abc import Sequence

import pandas as pd

from innolab.analysis.intervals import Estimate

# Variables that a running server lets one set, but that stop it from starting when they are in its option file.
NO_OPTION = re.compile(
    r"(sql_(?!mode|require_primary_key|generate_invisible)\w+|(unique|foreign_key|check_constraint)_checks|time_zone"
    r"|tx_isolation|tx_read_only|profiling|storage_engine|(character_set|collation)_(client|connection|database|results)"
    r"|default_collation_for_utf8mb4|max_insert_delayed_threads|system_versioning_asof)="
)


def for_a_gain(tuned: pd.Series, measure: str, gain: Estimate, report: pd.DataFrame, remarks: Sequence[str]) -> str:
    """With what a colleague would ask before applying it. `tuned` is a trial that ran with the lines."""
    comments = [
        f"Measured together on {tuned.version} with {tuned.threads} connections.",
        f"Gain in {measure}: {gain}.",
    ]
    comments += [f"WEAKENS DURABILITY. {risk}." for risk in parts(tuned.risk)]
    for row in report.itertuples():
        if row.action == "reduced":
            comments.append(f"The baseline's {row.option} was reduced {row.why}.")
        elif row.action in ("missing", "unknown"):
            comments.append(f"The baseline ran without {row.option} ({row.why}).")
    if dropped := sum(row.action == "dropped" for row in report.itertuples()):
        comments.append(f"The lab ran without {dropped} of your options, which baseline.csv marks as dropped.")
    comments += [f"The disk was emulated: {tuned.disk}."] if pd.notna(tuned.disk) and tuned.disk != "real" else []
    by_hand = [line for line in parts(tuned.changes) if NO_OPTION.match(line)]
    comments += [f"STEP. No option file can hold this, so have each connection run: SET {line}" for line in by_hand]
    comments += [*remarks, *(f"Before: {line}" for line in parts(tuned.was))]
    return _commented(comments) + section([line for line in parts(tuned.changes) if line not in by_hand])


def for_none(reasons: Sequence[str]) -> str:
    return _commented(["No change is shown to help.", *reasons])


def section(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in ("[mysqld]", *lines))


def parts(joined: object) -> list[str]:
    return joined.split("; ") if isinstance(joined, str) and joined else []


def _commented(sentences: Sequence[str]) -> str:
    """mysqld would take what follows a line break, or the end of a very long line, for an option."""
    return "".join(f"# {line}\n" for text in sentences for line in textwrap.wrap(text, 1000))
