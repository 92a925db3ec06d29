"""Where the server spent its time, as a flame graph."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from innolab.analysis import style
from innolab.analysis.plots import nothing_measured


def plot_flame(stacks: pd.DataFrame, highlight: str = "", ax: Axes | None = None) -> Axes:
    """A flame graph of rows from stacks.csv. Functions that match the `highlight` pattern stand out."""
    ax = ax or plt.gca()
    if stacks.empty:
        return nothing_measured(ax)
    shares = (100 * stacks.groupby("stack")["samples"].sum() / stacks["samples"].sum()).sort_index(
        key=lambda s: s + ";"
    )
    frames = shares.index.to_series().str.split(";", expand=True)
    left = shares.cumsum() - shares
    for depth in frames:
        spans = pd.DataFrame({"name": frames[depth], "left": left, "width": shares})
        spans = spans.groupby([frames[d] for d in range(depth + 1)]).agg(
            {"name": "first", "left": "min", "width": "sum"}
        )
        hot = spans["name"].str.contains(highlight or "$^")
        ax.barh(depth, spans["width"], 0.95, spans["left"], color=np.where(hot, style.ORANGE, "#DCEBF5"), linewidth=0.4)
        for name, start, width in spans[spans["width"] >= 5].itertuples(index=False):
            ax.text(start + 0.4, depth, name[: int(width * 1.3)], va="center", fontsize=7)
    ax.set(
        xlim=(0, 100),
        yticks=[],
        xlabel="share of the server's CPU samples (%)",
        ylabel="calls, outermost at the bottom",
    )
    ax.grid(False)
    return ax
