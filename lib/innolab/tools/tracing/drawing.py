"""A trace as a chart in time order."""

from itertools import cycle

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter

from innolab.analysis import letters, style

_LETTERS = 175  # that fit across the chart
_MOST_LOCKS = 16
_PHASE_COLOURS = (
    style.BLUE,
    style.ORANGE,
    style.GREEN,
    style.PURPLE,
    style.SKY,
    "#F0E442",
    style.RED,
    "#A68A64",
    "#7570B3",
    "#004D40",
    "#B2DF8A",
    "#E7298A",
    "#000000",
)
_LOCK_COLOURS = {"exclusive lock": style.RED, "shared lock": style.SKY}


def plot_trace(timeline: pd.DataFrame, title: str = "") -> tuple[Axes, Axes]:
    """The calls, each below its caller; and under them the system calls, and the locks that are held longest."""
    calls, length = timeline[timeline.kind == "call"], timeline.end.max()
    calls = calls[calls.end - calls.start >= length / 1500]  # or it would be narrower than a pixel
    locks = timeline[timeline.kind.isin(_LOCK_COLOURS)]
    longest = (locks.end - locks.start).groupby(locks.name).sum().nlargest(_MOST_LOCKS)
    heights = [0.15 * (calls.depth.max() + 3), 0.17 * (len(longest) + 3)]
    _, (top, bottom) = plt.subplots(2, 1, figsize=(12, sum(heights) + 1.7), sharex=True, height_ratios=heights)
    _draw_calls(top, calls, length)
    _draw_locks(bottom, locks[locks.name.isin(longest.index)], timeline[timeline.kind == "system call"], length)
    for start, sql in timeline.loc[timeline.kind == "statement", ["start", "name"]].itertuples(index=False):
        top.text(start + length / 400, -1.1, " ".join(sql.split())[:70], va="center", size=8, parse_math=False)
        for ax in (top, bottom):
            ax.axvline(start, color="black", linewidth=0.7)
    top.set_title(title)
    bottom.set(xlim=(0, length), xlabel="instructions since the request arrived")
    bottom.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    letters.tell(top)
    return top, bottom


def _draw_calls(ax: Axes, calls: pd.DataFrame, length: int) -> None:
    phases = calls.get("phase", pd.Series("", calls.index)).astype("category")
    colours = {phase: to_rgba(colour, 0.5) for phase, colour in zip(phases.cat.categories, cycle(_PHASE_COLOURS))}
    colours[phases.iloc[0]] = to_rgba(style.GREY, 0.22)  # the outermost call's, which is whatever is left
    for depth, row in calls.groupby("depth"):
        spans = list(zip(row.start, row.end - row.start, strict=True))
        fills = [colours[phase] for phase in phases[row.index]]
        ax.broken_barh(spans, (depth - 0.5, 1), facecolors=fills, edgecolor="white", linewidth=0.25)
        for (start, width), name in zip(spans, row.name, strict=True):
            if (room := int(_LETTERS * width / length)) >= 8:
                shown = name if len(name) <= room else f"{name[: room - 1]}…"
                ax.text(start + length / 600, depth, shown, va="center", size=6.5)
    if len(colours) > 1:
        keys = [Patch(color=colour, label=phase) for phase, colour in colours.items() if phase in set(phases)]
        ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(0, 0), ncols=7, fontsize=8, frameon=False)
    ax.set(ylim=(calls.depth.max() + 1, -2), yticks=[], ylabel="calls, each below its caller")
    ax.grid(False)


def _draw_locks(ax: Axes, locks: pd.DataFrame, system_calls: pd.DataFrame, length: int) -> None:
    names = list(locks.sort_values("start").name.unique())
    for (name, kind), holds in locks.groupby(["name", "kind"]):
        spans = list(zip(holds.start, (holds.end - holds.start).clip(lower=length / 800), strict=True))
        on_top = 3 if kind == "exclusive lock" else 2
        ax.broken_barh(spans, (names.index(name) + 0.65, 0.7), color=_LOCK_COLOURS[kind], linewidth=0, zorder=on_top)
    ax.plot(system_calls.start, [0] * len(system_calls), "|", color="black", markersize=8, clip_on=False)
    for number, near in system_calls.groupby((system_calls.start.diff() > length / 60).cumsum()):
        side = "right" if near.start.iloc[0] > 0.8 * length else "left"
        at = near.start.iloc[-1 if side == "right" else 0]
        ax.text(at, -0.6 - 0.7 * (number % 2), ", ".join(near.name.unique()), ha=side, size=6.5)
    ax.set_yticks(range(len(names) + 1), labels=["system calls", *(name[:36] for name in names)], size=7)
    ax.set_ylim(len(names) + 0.7, -2.2)
    keys = [Patch(color=colour, label=kind) for kind, colour in _LOCK_COLOURS.items()]
    ax.legend(
        handles=keys, loc="upper left", bbox_to_anchor=(0, 0), borderaxespad=2.2, ncols=2, fontsize=8, frameon=False
    )
