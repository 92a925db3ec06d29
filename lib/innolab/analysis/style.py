"""One look for every notebook."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#666666",
)
_CYCLE = [BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY, "#000000", "#B8A800"]
_FIXED = {
    **{"mysql-5.5": RED, "mysql-5.7": GREEN, "mysql-8.0": SKY, "mysql-8.4": BLUE, "mysql-9": PURPLE, "mariadb": ORANGE},
    **{"xtradb-5.6": "#000000"},
    **{"socket": BLUE, "tcp": ORANGE, "tls": PURPLE},
    **{"native": GREEN, "sysbench": RED, "pymysql": GREY},
}


def palette(levels: Iterable[Any], control: Any = None) -> dict[Any, str]:
    """A colour for each level. Engines, transports and drivers keep theirs in every notebook, and `control` is grey."""
    levels, fixed = list(dict.fromkeys(levels)), _FIXED | {control: GREY}
    taken = {fixed[level] for level in levels if level in fixed}
    free = [colour for colour in _CYCLE if colour not in taken] or _CYCLE
    others = [level for level in levels if level not in fixed]
    return {level: fixed.get(level) or free[others.index(level) % len(free)] for level in levels}


def apply() -> None:
    layout = {"figure.figsize": (8, 4), "figure.dpi": 90, "figure.constrained_layout.use": True}
    text = {"axes.titlesize": 11, "figure.titlesize": 13, "legend.fontsize": 9, "legend.title_fontsize": 9}
    sns.set_theme(style="whitegrid", palette=_CYCLE, font_scale=0.9, rc={**layout, **text, "grid.color": "0.92"})
    matplotlib.rcParams["svg.hashsalt"] = "innolab"  # or the ids in an SVG differ each time that it is saved
    pd.set_option("display.max_colwidth", 400, "display.precision", 3, "display.max_rows", 40)
