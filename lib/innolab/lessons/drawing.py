"""Pictures of a B-tree, of a timeline and of the locks on an index."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from innolab.analysis import style

_FEW = 14  # pages of a level that still have room for labels
_HEIGHT = 0.55
_PALE = "#DCEBF5"


def plot_tree(pages: pd.DataFrame, ax: Axes | None = None, marked: Any = ()) -> Axes:
    """One index from index_pages(). Each page is a box, filled as far as the page is, and in orange if `marked`."""
    ax = ax or plt.gca()
    leaves = pages[pages["level"] == 0]
    spans = {page: (at, at + 1) for page, at in zip(leaves["page"], leaves["position"], strict=True)}
    names = []
    for level, own in pages.sort_values(["level", "position"]).groupby("level"):
        for parent, children in own.groupby("parent")["page"]:
            spans[parent] = spans[children.iloc[0]][0], spans[children.iloc[-1]][1]
        middles = pd.Series([sum(spans[page]) / 2 for page in own["page"]], own.index)
        few = len(own) <= _FEW
        width = len(leaves) * min(0.9 / len(own), 0.3) if few else len(leaves) / len(own)
        hot = own["page"].isin(marked)
        colours = hot.map({True: style.ORANGE, False: _PALE if few or len(marked) else style.SKY})
        ax.bar(middles, _HEIGHT * own["full_pct"] / 100, width, level, color=colours, linewidth=0, antialiased=False)
        if few:
            edges = hot.map({True: style.ORANGE, False: "0.4"})
            ax.bar(middles, _HEIGHT, width, level, fill=False, edgecolor=edges, linewidth=0.8 + 1.2 * hot)
            for page, middle in zip(own.to_dict("records"), middles, strict=True):
                _label(ax, page, middle, round(60 * width / len(leaves) * ax.get_position().width / 0.45))
        else:
            ax.bar(len(leaves) / 2, _HEIGHT, len(leaves), level, fill=False, edgecolor="0.4", linewidth=0.8)
        for child in own.dropna(subset="parent").iloc[:: 1 + len(own) // 60].itertuples():  # at most sixty pointers
            ends = [sum(spans[page]) / 2 for page in (child.page, child.parent)]
            ax.plot(ends, [level + _HEIGHT, level + 1], color="0.55", linewidth=0.6, zorder=0)
        names.append(f"{f'level {level}' if level else 'leaves'}\n{len(own):,} page{'s' * (len(own) > 1)}")
    ax.set_yticks([level + _HEIGHT / 2 for level in range(len(names))], labels=names)
    ax.set(xticks=[], xlim=(-0.01 * len(leaves), 1.01 * len(leaves)), ylim=(-0.1, len(names) - 0.3))
    ax.grid(False)
    ax.spines[:].set_visible(False)
    return ax


def _label(ax: Axes, page: dict[Any, Any], x: float, characters: int) -> None:
    keys = page["keys"] if isinstance(page["keys"], str) else "" if pd.isna(page["keys"]) else f"{page['keys']:g}"
    contents = (
        textwrap.fill(keys, max(8, characters)) or f"{page['records']:,} {'pointers' if page['level'] else 'rows'}"
    )
    ax.text(x, page["level"] + _HEIGHT / 2, f"page {page['page']}\n{contents}", ha="center", va="center", size=8)


def plot_timeline(steps: pd.DataFrame, title: str = "") -> Axes:
    """The rows of Stage.play(), with a column for each connection and time running downwards."""
    steps = steps.astype({name: object for name in ("result", "error", "waited_for")})
    steps = steps.fillna({"result": "", "error": "", "waited_for": "", "ended": len(steps) + 0.6})
    lanes = {who: lane for lane, who in enumerate(steps["who"].unique())}
    characters = 116 // max(2, len(lanes))
    labels = {row.step: textwrap.wrap(row.sql, characters) + _outcome(row, characters) for row in steps.itertuples()}
    lines = pd.Series({step: len(label) + 0.6 for step, label in labels.items()})
    top = {**(lines.cumsum() - lines), len(steps) + 0.6: lines.sum()}
    _, ax = plt.subplots(figsize=(10, 0.9 + 0.165 * lines.sum()))
    for row in steps.itertuples():
        x, y, colour = lanes[row.who], top[row.step], style.RED if row.error else style.BLUE
        if row.ended > row.step:
            ax.plot([x, x], [y, top[row.ended]], color=style.ORANGE, linewidth=7, solid_capstyle="butt")
        ax.plot(x, y, "X" if row.error else "o", color=colour, markersize=7)
        statement = len(textwrap.wrap(row.sql, characters))
        for number, line in enumerate(labels[row.step]):
            look: dict[str, Any] = (
                {"family": "monospace"} if number < statement else {"color": colour, "weight": "bold"}
            )
            ax.text(x + 0.035 * len(lanes) / 2, y + number, line, va="center", size=8, parse_math=False, **look)
    ax.set_xticks(list(lanes.values()), labels=list(lanes), weight="bold")
    ax.set_yticks([top[step] for step in steps["step"]], labels=steps["step"])
    ax.set(title=title, xlim=(-0.06, max(2, len(lanes))), ylim=(lines.sum(), -1), ylabel="step")
    ax.tick_params(labeltop=True, labelbottom=False)
    ax.grid(False, axis="y")
    ax.grid(axis="x", color="0.7")
    return ax


def _outcome(row: Any, characters: int) -> list[str]:
    wait = f"waits for {row.waited_for}" if row.waited_for else "is sent only after the wait"
    wait += f" until step {row.ended:.0f}" if row.ended % 1 == 0 else ", and is still waiting"
    said = ", then ".join(filter(None, [wait * (row.ended > row.step), row.error or row.result]))
    return textwrap.wrap(said, characters, max_lines=3)


def plot_locks(locks: pd.DataFrame, rows: str = "who", ax: Axes | None = None) -> Axes:
    """The rows of Stage.locks() along the index, with a dot for a locked record and a bar for a locked gap."""
    held = locks.dropna(subset="mode")
    names = list(dict.fromkeys(locks[rows].dropna()))
    ax = ax or plt.subplots(figsize=(10, 1.5 + 0.45 * len(names)))[1]
    keys = locks.drop_duplicates("position").sort_values("position")["key"].astype(str)
    for lock in held.to_dict("records"):
        x, y, waits = lock["position"], names.index(lock[rows]), lock["status"] == "WAITING"
        colour = style.ORANGE if waits else style.BLUE if lock["mode"].startswith("X") else style.GREEN
        if "INSERT_INTENTION" in lock["mode"]:
            ax.plot(x - 0.5, y, "v", color=colour, markersize=11)
            continue
        if "REC_NOT_GAP" not in lock["mode"]:
            ax.plot([x - 0.93, x - 0.07], [y, y], color=colour, linewidth=7, alpha=0.5, solid_capstyle="butt")
        if not lock["mode"].endswith(",GAP") and x < len(keys) - 1:
            ax.plot(x, y, "o", color=colour, markersize=12)
    ax.set_xticks(range(len(keys)), labels=[*keys.iloc[:-1], "the end"])
    ax.set_yticks(range(len(names)), labels=names)
    ax.set(xlim=(-1, len(keys) - 0.8), ylim=(len(names) - 0.5, -0.5), xlabel="the keys of the index, in order")
    ax.grid(False, axis="y")
    ax.grid(axis="x", color="0.7")
    ax.legend(handles=_LEGEND, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


_LEGEND = [
    Line2D([], [], marker="o", linestyle="", color=style.BLUE, label="exclusive, on a record"),
    Line2D([], [], linewidth=7, alpha=0.5, color=style.BLUE, label="on a gap"),
    Line2D([], [], marker="o", linestyle="", color=style.GREEN, label="shared"),
    Line2D([], [], marker="o", linestyle="", color=style.ORANGE, label="waiting for a record"),
    Line2D([], [], marker="v", linestyle="", color=style.ORANGE, label="waiting to insert"),
]
