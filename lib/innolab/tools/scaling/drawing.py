"""Forecasts as bands."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from innolab.analysis import plots, style


def plot_forecast(table: pd.DataFrame, hue: str, ax: Axes | None = None) -> Axes:
    """A band for each level of `hue`. The legend names what limits it at the most threads."""
    ax = ax or plt.gca()
    if table.empty:
        return plots.nothing_measured(ax)
    colours = style.palette(table[hue])
    for level, rows in table.groupby(hue, sort=False):
        colour = colours[level]
        ax.fill_between(rows.threads, rows.low, rows.high, color=colour, alpha=0.13, linewidth=0)
        ax.plot(rows.threads, rows.predicted, "--", color=colour, label=f"{level}: {rows.limit.iloc[-1]}")
        if "published" in rows:
            ax.plot(rows.threads, rows.published, "o", color=colour, markersize=4)
    ax.set(xscale="log", xlabel="connections", ylim=(0, 1.35 * ax.dataLim.y1))  # with room for the legend
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.legend(title="limited by", fontsize=8, loc="upper left")
    return ax
