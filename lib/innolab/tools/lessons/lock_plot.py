"""A picture of locks along the keys of their indexes."""

import json
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from innolab.analysis import letters, style
from innolab.errors import LabError
from innolab.tools.lessons.locks import END, END_OF_PAGE, Row
from innolab.tools.lessons.wording import plain, shortened, text

_MOST_KEYS = 24  # beyond which a run of keys that are all locked alike is drawn as one
_MOST_LABELS = 50
_LINE_INCHES = 0.24
_WIDTH = 125  # in characters
_NOTES = {
    "new": "A new key needs no entry in data_locks: it carries its writer's transaction id, which locks it implicitly. "
    "The entry is made when someone else asks for the key.",
    "deleted": "A deleted key stays in the index, and can be locked, until it is purged. Its deleter may hold it "
    "implicitly. A change of a key deletes the old one and inserts a new one.",
    "alone": "Only the locked keys are shown, so a gap may end at a key that is not drawn.",
    "unordered": "These keys are as data_locks prints them, and not in the order of the index.",
    END_OF_PAGE: "The end of a page is the gap after the last key of that leaf, wherever in the index it lies.",
}


def plot_locks(locks: pd.DataFrame, rows: str = "who", ax: Axes | None = None, step: int | None = None) -> Axes:
    """The rows of Stage.locks(), or all locks after one `step` of Stage.play(), which by default is its last.

    A dot is a locked record and a bar is a locked gap. Each index has a panel, and so do the locks on whole tables.
    """
    title = ""
    if "step" in locks and "position" not in locks:
        locks, title = _after(locks, step)
    elif step is not None:
        raise LabError("To draw the locks of a step, give the table that Stage.play returned.")
    locks = locks.reindex(columns=list(dict.fromkeys([*Row._fields, rows]))).reset_index(drop=True)
    words = [column for column in locks if column != "position"]
    locks[words] = locks[words].astype(object).map(text)
    on_tables = locks["key"].isin(["metadata", "table"])
    panels = [own for _, own in locks[~on_tables].groupby(["table", "index_name"], sort=False)]
    panels = [locks[on_tables], *panels] if on_tables.any() or not panels else panels
    if ax and len(panels) > 1:
        raise LabError(f"These locks need {len(panels)} panels, so give no ax.")

    names = [name for name in locks[rows].unique() if name]
    lanes = [_lanes(own, rows, names) for own in panels]
    heights = [_LINE_INCHES * (sum(map(len, lane.values())) + 0.6 * len(lane) + 1) for lane in lanes]
    if ax:
        axes = [ax]
    else:
        size = 10, sum(heights) + 1.15 * len(panels) + (0.3 if title else 0)
        layout = ConstrainedLayoutEngine(h_pad=0.09)
        axes = list(
            plt.subplots(len(panels), figsize=size, height_ratios=heights, squeeze=False, layout=layout)[1].flat
        )
    untold = dict(_NOTES)
    for panel, own, lane in zip(axes, panels, lanes, strict=True):
        y = _rows(panel, lane)
        if own.empty or on_tables[own.index].all():
            _draw_tables(panel, own, y)
        else:
            _draw_index(panel, own, y, untold)
    if title:
        axes[0].figure.suptitle(plain(title))
    letters.tell(axes[0])
    return axes[0]


def _after(steps: pd.DataFrame, step: int | None) -> tuple[pd.DataFrame, str]:
    if "locks" not in steps or steps["step"].duplicated().any():
        raise LabError("To draw the locks of a step, give the steps of one timeline, with their column `locks`.")
    chosen = steps.tail(1) if step is None else steps[steps["step"] == step]
    if chosen.empty:
        raise LabError(f"There is no step {step!r}. The steps are {steps['step'].min()} to {steps['step'].max()}.")
    row = chosen.iloc[0]
    locks = pd.DataFrame(json.loads(row["locks"]), columns=list(Row._fields))
    return locks, shortened(f"The locks after step {row['step']}, {row['who']}: {row['sql']}", 105)


def _lanes(locks: pd.DataFrame, rows: str, names: list[str]) -> dict[str, list[list[int]]]:
    """For each name, its locks in as many lines as it takes for none to lie on another."""
    lanes: dict[str, list[list[int]]] = {}
    for name in names:
        own = locks[(locks[rows] == name) & (locks["mode"] != "")]
        depth = own.groupby(["table", "key"]).cumcount()
        lanes[name] = [list(line.index) for _, line in own.groupby(depth)] or [[]]
    return lanes


def _rows(ax: Axes, lanes: dict[str, list[list[int]]]) -> dict[int, float]:
    """Label the lanes, and return the height of each lock."""
    y: dict[int, float] = {}
    middles: list[float] = []
    top = 0.0
    for lines in lanes.values():
        y |= {lock: top + number for number, line in enumerate(lines) for lock in line}
        if middles:
            ax.axhline(top - 0.8, color="0.88", linewidth=0.8)
        middles.append(top + (len(lines) - 1) / 2)
        top += len(lines) + 0.6
    ax.set_yticks(middles, labels=[plain(name) for name in lanes])
    ax.set_ylim(max(top, 1.6) - 0.8, -0.8)
    ax.grid(False)
    return y


def _draw_tables(ax: Axes, locks: pd.DataFrame, y: dict[int, float]) -> None:
    kinds = {"metadata": "metadata lock", "table": "InnoDB's table lock"}
    places = [f"{kinds[key]} on\n{table}" for table, key in zip(locks["table"], locks["key"], strict=True)]
    columns = list(dict.fromkeys(places))
    for place, lock in zip(places, locks.itertuples(), strict=True):
        granted = lock.status == "GRANTED"
        box = {"boxstyle": "round,pad=0.2", "color": "0.9" if granted else style.ORANGE}
        label = lock.mode if granted else f"{lock.mode}, waiting"
        ax.text(columns.index(place), y[lock.Index], label, ha="center", va="center", size=8, bbox=box)
    ax.set_xticks(range(len(columns)), labels=[plain(column) for column in columns])
    ax.set(xlim=(-0.5, max(1, len(columns)) - 0.5), title="On whole tables" if columns else "Nothing is locked")


def _draw_index(ax: Axes, locks: pd.DataFrame, y: dict[int, float], untold: dict[str, str]) -> None:
    """A note on new or deleted keys is given once in a figure, and then taken out of `untold`."""
    keys = locks.drop_duplicates(["position", "key"]).sort_values("position")
    if keys["position"].duplicated().any():
        raise LabError("The index had other keys when some of these locks were read. Draw each moment by itself.")
    held = locks[locks["mode"] != ""]
    x, labels = _places(keys, held, y)
    states = set(keys["state"]) | ({END_OF_PAGE} if keys["key"].str.startswith(END_OF_PAGE).any() else set())
    legend: dict[str, Line2D] = {}
    for lock in held.assign(x=held["position"].map(x), y=held.index.map(y)).drop_duplicates(["x", "y"]).itertuples():
        adjoins = not states & {"alone", "unordered"} and not lock.key.startswith(END_OF_PAGE)
        legend |= _draw_lock(ax, lock, 0.93 if adjoins else 0.4)

    _label_keys(ax, labels)
    table, index = keys[["table", "index_name"]].iloc[0]
    ax.set(xlim=(-1, len(labels) - 0.7), title=plain(f"On the index {index} of {table}") if index else "")
    notes = [note for state, note in untold.items() if state in states]
    for state in states & {"new", "deleted"}:
        untold.pop(state, None)
    ax.set_xlabel(textwrap.fill(" ".join(notes), _WIDTH) or "the keys of the index, in order", size=8.5)
    ax.grid(axis="x", color="0.7")
    if legend:
        ax.legend(legend.values(), legend, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _label_keys(ax: Axes, labels: list[str]) -> None:
    labels = [plain(label) for label in labels]
    if len(labels) * max(len(line) for label in labels for line in label.split("\n")) <= 0.7 * _WIDTH:
        ax.set_xticks(range(len(labels)), labels=labels)
        return
    places = range(0, len(labels), 1 + len(labels) // _MOST_LABELS)
    upright = [labels[place].replace("\n", " ") for place in places]
    ax.set_xticks(places, labels=upright, size=8, rotation=60, ha="right", rotation_mode="anchor")
    figure = ax.figure.figure
    figure.set_figheight(figure.get_figheight() + 0.06 * max(map(len, upright)))


def _places(keys: pd.DataFrame, held: pd.DataFrame, y: dict[int, float]) -> tuple[dict[int, int], list[str]]:
    """Where the key at each position goes, and the label of each place."""
    looks: dict[int, set[tuple[Any, ...]]] = {}
    for lock in held.itertuples():
        looks.setdefault(lock.position, set()).add((y[lock.Index], lock.mode, lock.status))
    look = [(looks.get(key.position), key.state, _is_end(key.key)) for key in keys.itertuples()]
    inside = np.zeros(len(keys), bool)  # of a run, whose first and last key are always drawn
    if len(keys) > _MOST_KEYS:
        inside[1:-1] = [a == b == c for a, b, c in zip(look, look[1:], look[2:], strict=False)]
    places = np.cumsum(~(inside & np.roll(inside, 1))) - 1
    labels = []
    for _, own in keys.groupby(places):
        key, state = own[["key", "state"]].iloc[0]
        label = "the end" if key == END else shortened(key, 30) if len(own) == 1 else f"… {len(own):,} more …"
        labels.append(f"{label}\n({state})" if state in ("new", "deleted") else label)
    return dict(zip(keys["position"], places, strict=True)), labels


def _is_end(key: str) -> bool:
    return key == END or key.startswith(END_OF_PAGE)


def _draw_lock(ax: Axes, lock: Any, gap: float) -> dict[str, Line2D]:
    """Returns the entries that the legend needs for it."""
    waiting = lock.status == "WAITING"
    colour = style.ORANGE if waiting else style.BLUE if lock.mode.startswith("X") else style.GREEN
    kind = "waiting, " * waiting + ("exclusive" if lock.mode.startswith("X") else "shared")
    drawn = {}
    if "INSERT_INTENTION" in lock.mode:
        name = "waiting to insert" if waiting else "has waited to insert"
        return {name: ax.plot(lock.x - gap / 2, lock.y, "v", color=colour, markersize=10)[0]}
    if "REC_NOT_GAP" not in lock.mode:
        ends = [lock.x - gap, lock.x - 0.07]
        (bar,) = ax.plot(ends, [lock.y] * 2, color=colour, linewidth=7, alpha=0.5, solid_capstyle="butt")
        drawn[f"{kind}, on a gap"] = bar
    if not lock.mode.endswith(",GAP") and not _is_end(lock.key):
        marker = "o" if lock.mode.startswith("X") else "s"
        drawn[f"{kind}, on a record"] = ax.plot(lock.x, lock.y, marker, color=colour, markersize=11)[0]
    return drawn
