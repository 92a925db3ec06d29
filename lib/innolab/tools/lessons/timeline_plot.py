"""A picture of what several connections did, step by step."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from innolab.analysis import letters, style
from innolab.errors import LabError
from innolab.progress import counted
from innolab.tools.lessons.wording import plain, text

_RESULT_LINES = 6


def plot_timeline(steps: pd.DataFrame, title: str = "") -> Axes:
    """The rows of Stage.play(), with a column for each connection and time running downwards.

    Without a title, it gets one that says who waited and who failed.
    """
    if steps["step"].duplicated().any():
        raise LabError("These steps come from several timelines. Select one of them to draw.")
    words = ["who", "sql", "result", "error", "waited_for", "waited_on"]
    steps = steps.reindex(columns=["step", "sent", "ended", *words])
    steps[words] = steps[words].astype(object).map(text)
    lanes = {who: lane for lane, who in enumerate(steps["who"].unique())}
    characters = 116 // max(2, len(lanes))
    labels = {row.step: textwrap.wrap(row.sql, characters) + _outcome(row, characters) for row in steps.itertuples()}
    lines = pd.Series({step: len(label) + 0.6 for step, label in labels.items()})
    top = dict(lines.cumsum() - lines)
    _, ax = plt.subplots(figsize=(10, 0.9 + 0.165 * lines.sum()))
    for row in steps.itertuples():
        x, y, colour = lanes[row.who], top[row.step], style.RED if row.error else style.BLUE
        if row.ended != row.step:
            ax.plot([x, x], [y, top.get(row.ended, lines.sum())], color=style.ORANGE, lw=7, solid_capstyle="butt")
        ax.plot(x, y, "X" if row.error else "o", color=colour, markersize=7, zorder=3)
        statement = len(textwrap.wrap(row.sql, characters))
        for number, line in enumerate(labels[row.step]):
            look: dict[str, Any] = (
                {"family": "monospace"} if number < statement else {"color": colour, "weight": "bold"}
            )
            ax.text(x + 0.035 * len(lanes) / 2, y + number, line, va="center", size=8, parse_math=False, **look)
    ax.set_xticks(list(lanes.values()), labels=list(lanes), weight="bold")
    ax.set_yticks([top[step] for step in steps["step"]], labels=steps["step"])
    ax.set(xlim=(-0.06, max(2, len(lanes))), ylim=(lines.sum(), -1), ylabel="step")
    ax.set(title=title or plain(textwrap.fill(_summary(steps), 110)))
    ax.tick_params(labeltop=True, labelbottom=False)
    ax.grid(False, axis="y")
    ax.grid(axis="x", color="0.7")
    letters.tell(ax)
    return ax


def _outcome(row: Any, characters: int) -> list[str]:
    """A long result is cut short, and an error never is."""
    said = []
    if row.sent > row.step:
        said.append(f"is sent only in step {row.sent:.0f}")
    if row.waited_for:
        kind = "" if row.waited_on in ("", "row") else f" ({row.waited_on} lock)"
        until = ", and is still waiting" if pd.isna(row.ended) else f" until step {row.ended:.0f}"
        said.append(f"waits for {row.waited_for}{kind}{until}")
    elif pd.isna(row.ended):
        said.append(f"is not sent, since {row.who} is still waiting")
    whole = ", then ".join(filter(None, [*said, row.error or row.result]))
    return textwrap.wrap(whole, characters, max_lines=None if row.error else _RESULT_LINES, placeholder=" …")


def _summary(steps: pd.DataFrame) -> str:
    events = []
    for who, own in steps[steps["waited_for"] != ""].groupby("who", sort=False):
        blockers = dict.fromkeys(", ".join(own["waited_for"]).split(", "))
        events.append(f"{who} waits for {' and '.join(blockers)}")
    events = events or ["nobody waits"]
    for row in steps[steps["error"] != ""].itertuples():
        deadlock = row.error.startswith("deadlock")
        events.append(f"a deadlock rolls {row.who} back" if deadlock else f"step {row.step} fails")
    return f"{counted(len(steps), 'step')}: {'; '.join(dict.fromkeys(events))}"
