"""The text of recommended.cnf."""

from collections.abc import Sequence

import pandas as pd

from innolab.analysis.intervals import Estimate


def for_a_gain(tuned: pd.Series, measure: str, gain: Estimate, report: pd.DataFrame, remarks: Sequence[str]) -> str:
    """With what a colleague would ask before applying it. `tuned` is a trial that ran with the lines."""
    comments = [
        f"Measured together on {tuned.version} with {tuned.threads} connections.",
        f"Gain in {measure}: {gain}.",
    ]
    comments += [f"WEAKENS DURABILITY. {risk}." for risk in parts(tuned.risk)]
    reduced = report[report["action"] == "reduced"] if len(report) else report
    comments += [f"The baseline's {row.option} was reduced {row.why}." for row in reduced.itertuples()]
    comments += [f"The disk was emulated: {tuned.disk}."] if pd.notna(tuned.disk) and tuned.disk != "real" else []
    comments += [*remarks, *(f"Before: {line}" for line in parts(tuned.was))]
    return "".join(
        [*(f"# {text}\n" for text in comments), "[mysqld]\n", *(f"{line}\n" for line in parts(tuned.changes))]
    )


def for_none(reasons: Sequence[str]) -> str:
    return "".join(f"# {text}\n" for text in ("No change is shown to help.", *reasons))


def parts(joined: object) -> list[str]:
    return joined.split("; ") if isinstance(joined, str) and joined else []
