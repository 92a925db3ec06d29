"""A picture of a B-tree."""

import re
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from innolab.analysis import letters, style
from innolab.errors import LabError
from innolab.progress import counted
from innolab.tools.lessons.wording import plain, shortened, text

_FEW = 14  # pages of a level that still have room for labels
_HEIGHT = 0.55
_PALE = "#DCEBF5"
_KEY = r"\((?:'[^']*'|[^')])*\)|(?:'[^']*')+|\S+"
_LETTER_INCHES, _LINE_INCHES = 0.072, 0.135


def plot_tree(pages: pd.DataFrame, ax: Axes | None = None, marked: Any = ()) -> Axes:
    """The rows of index_pages(), with a panel for each index. A page is filled as far as it is full.

    The pages in `marked` are orange.
    """
    if pages.empty:
        raise LabError("There are no pages to draw. Check the name of the index that you selected.")
    trees = dict(list(pages.groupby("index", sort=False)))
    if any(tree.duplicated(["level", "position"]).any() for tree in trees.values()):
        raise LabError("These pages come from several tables or moments. Select one of them to draw.")
    if ax and len(trees) > 1:
        raise LabError(f"One panel has room for one index. Select one of {', '.join(map(str, trees))}, or give no ax.")
    if ax:
        panels = [ax]
    elif len(trees) == 1 and plt.get_fignums() and not plt.gca().has_data():
        panels = [plt.gca()]
    else:
        heights = [0.5 + 1.2 * tree["level"].nunique() for tree in trees.values()]
        panels = list(
            plt.subplots(len(trees), figsize=(10, sum(heights)), height_ratios=heights, squeeze=False)[1].flat
        )
    for panel, (name, tree) in zip(panels, trees.items(), strict=True):
        _draw(panel, tree, marked)
        rows = tree.loc[tree["level"] == 0, "records"].sum()
        levels = counted(tree["level"].nunique(), "level")
        panel.set(title=plain(f"The index {name}: {counted(rows, 'row')} in {counted(len(tree), 'page')}, {levels}"))
    letters.tell(panels[0])
    return panels[0]


def _draw(ax: Axes, pages: pd.DataFrame, marked: Any) -> None:
    leaves = pages[pages["level"] == 0]
    spans = {page: (at, at + 1) for page, at in zip(leaves["page"], leaves["position"], strict=True)}
    inches_wide, inches_high = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    lines = max(2, int(inches_high / pages["level"].nunique() * _HEIGHT / _LINE_INCHES) - 1)
    names = []
    for level, own in pages.sort_values(["level", "position"]).groupby("level"):
        for parent, children in own.groupby("parent")["page"]:
            spans[parent] = spans[children.iloc[0]][0], spans[children.iloc[-1]][1]
        middles = pd.Series([sum(spans[page]) / 2 for page in own["page"]], own.index)
        few = len(own) <= _FEW
        width = len(leaves) / len(own)
        if few:  # a box must not reach its neighbour, however few pages lie below the two
            width = min(0.6 * len(leaves), 0.9 * min([width, *middles.diff().dropna()]))
        hot = own["page"].isin(marked)
        colours = hot.map({True: style.ORANGE, False: _PALE if few or len(marked) else style.SKY})
        ax.bar(middles, _HEIGHT * own["full_pct"] / 100, width, level, color=colours, linewidth=0, antialiased=False)
        if few:
            edges = hot.map({True: style.ORANGE, False: "0.4"})
            ax.bar(middles, _HEIGHT, width, level, fill=False, edgecolor=edges, linewidth=0.8 + 1.2 * hot)
            characters = max(8, int(inches_wide * width / len(leaves) / _LETTER_INCHES))
            for page, middle in zip(own.to_dict("records"), middles, strict=True):
                label = "\n".join([f"page {page['page']}", *_contents(page, characters, lines)])
                ax.text(middle, level + _HEIGHT / 2, label, ha="center", va="center", size=8, parse_math=False)
        else:
            ax.bar(len(leaves) / 2, _HEIGHT, len(leaves), level, fill=False, edgecolor="0.4", linewidth=0.8)
        for child in own.dropna(subset="parent").iloc[:: 1 + len(own) // 60].itertuples():  # at most sixty pointers
            ends = [sum(spans[page]) / 2 for page in (child.page, child.parent)]
            ax.plot(ends, [level + _HEIGHT, level + 1], color="0.55", linewidth=0.6, zorder=0)
        names.append(f"{f'level {level}' if level else 'leaves'}\n{counted(len(own), 'page')}")
    ax.set_yticks([level + _HEIGHT / 2 for level in range(len(names))], labels=names)
    ax.set(xticks=[], xlim=(-0.01 * len(leaves), 1.01 * len(leaves)), ylim=(-0.1, len(names) - 0.3))
    ax.grid(False)
    ax.spines[:].set_visible(False)


def _contents(page: dict[Any, Any], characters: int, lines: int) -> list[str]:
    """All of its keys if they fit, and otherwise their number with the first and the last."""
    keys = [shortened(key, characters) for key in re.findall(_KEY, text(page["keys"]))]
    count = counted(page["records"], "pointer" if page["level"] else "row")
    deleted = [f"+{page['deleted']:,} deleted"] if page.get("deleted") else []
    if not keys:
        return [count, *deleted]
    if len(whole := _wrapped(keys, characters)) <= lines or len(keys) <= 2:
        return [*whole, *deleted]
    return [count, *_wrapped([keys[0], f"… {keys[-1]}"], characters), *deleted]


def _wrapped(keys: list[str], characters: int) -> list[str]:
    """A line breaks only between keys, which may have spaces in them."""
    lines = [keys[0]]
    for key in keys[1:]:
        if len(lines[-1]) + 1 + len(key) <= characters:
            lines[-1] += f" {key}"
        else:
            lines.append(key)
    return lines
