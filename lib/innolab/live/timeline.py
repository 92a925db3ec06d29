"""Throughput over time, above the counters that explain its stalls."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from innolab.analysis import style
from innolab.analysis.rates import rates
from innolab.analysis.stalls import in_load
from innolab.results import sources
from innolab.results.run import Run

_MB = 2**20
_ROWS = ("transactions\na second", "age in the\nredo log, MB", "dirty pages,\n% of the pool", "disk, MB/s")
_WARM_UP: dict[str, Any] = {"color": "0.5", "alpha": 0.12, "linewidth": 0}
_STALL: dict[str, Any] = {"color": style.RED, "alpha": 0.18, "linewidth": 0}


def plot_flushing(run: Run, factor: str, titles: Mapping[Any, str]) -> pd.DataFrame:
    """A column of panels for the first repeat of each level in `titles`, with stalls shaded. Returns what it drew."""
    trials, counters, found = run.trials.sort_values("repeat"), rates(run), in_load(run)
    _, axes = plt.subplots(
        4, len(titles), figsize=(max(10, 3 * len(titles)), 6.8), sharex=True, sharey="row", squeeze=False
    )
    drawn = []
    for (level, title), column in zip(titles.items(), axes.T, strict=True):
        column[0].set_title(title)
        if factor not in trials or (own := trials[trials[factor] == level]).empty:
            for ax in column:
                ax.set_axis_off()
            column[0].text(0.5, 0.5, "not measured in this run", ha="center", transform=column[0].transAxes)
            continue
        trial = own.iloc[0]
        load, seen = (part[part["trial_id"] == trial["trial_id"]] for part in (run.intervals, counters))
        _draw(list(column), load, seen, run.manifest["servers"][trial["server_id"]]["settings"])
        warm_s = load.loc[load["phase"] == "warmup", "t_s"].max()
        _draw_mean(column[0], trial["tps"], warm_s, load["t_s"].max())
        for ax in column:
            ax.axvspan(0, warm_s, **_WARM_UP)
            for stall in found[trial["trial_id"]].itertuples():
                ax.axvspan(stall.start_s, stall.end_s, **_STALL)
        seen = seen.assign(disk=trial.get("disk")).dropna(axis=1, how="all")
        drawn.append(pd.merge_asof(seen, load[["t_s", "tps"]], on="t_s", direction="nearest"))
    for ax, label in zip(axes[:, 0], _ROWS, strict=True):
        ax.set(ylabel=label, ylim=(0, (1.2 if ax is axes[0, 0] else 1.05) * ax.get_ylim()[1]))
    for number, row in enumerate(axes if drawn else ()):
        keys: dict[str, Artist] = {str(line.get_label()): line for ax in row for line in ax.lines}
        keys |= {} if number else {"warm-up": Patch(**_WARM_UP), "stall": Patch(**_STALL)}
        row[-1].legend(keys.values(), keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return sources.marked(pd.concat(drawn, ignore_index=True) if drawn else pd.DataFrame(), sources.of(trials))


def _draw_mean(ax: Axes, tps: float, start_s: float, end_s: float) -> None:
    ax.plot([start_s, end_s], [tps, tps], "--", color="black", linewidth=1, label="mean")
    ax.text(0.98, 0.96, f"mean: {tps:,.0f}", ha="right", va="top", transform=ax.transAxes)


def _draw(column: Sequence[Axes], load: pd.DataFrame, seen: pd.DataFrame, settings: Mapping[str, str]) -> None:
    (tps, age, dirty, disk), seen = column, seen.set_index("t_s")
    thin: dict[str, Any] = {"color": "black", "linewidth": 1}
    tps.stairs(load["tps"], [0, *load["t_s"]], baseline=None, linewidth=1.5)
    age.plot(seen["checkpoint_age_bytes"] / _MB, color=style.SKY, label="last checkpoint")
    # Where the server does not report its oldest dirty page, a checkpoint that has just moved stands at that page.
    modified = seen["modified_age_bytes"].fillna(seen["checkpoint_age_bytes"].where(seen["checkpoint_lsn"].diff() > 0))
    age.plot(modified / _MB, "o", markersize=3.5, color=style.BLUE, label="oldest dirty page")
    age.plot(seen["sync_limit_bytes"] / _MB, label="sync limit", **thin)
    age.plot(seen["async_limit_bytes"] / _MB, "--", label="async limit", **thin)
    dirty.plot(100 * seen["dirty_pages"] / seen["pool_pages"], label="dirty pages")
    dirty.axhline(float(settings["innodb_max_dirty_pages_pct"]), linestyle=":", label="their limit", **thin)
    for name, colour in (("write", style.ORANGE), ("read", style.GREEN)):
        disk.plot(seen[f"disk_{name}_bytes_per_s"] / _MB, drawstyle="steps-pre", color=colour, label=f"disk {name}s")
    disk.set(xlabel="seconds")
