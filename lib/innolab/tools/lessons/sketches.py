"""A diagram of a mechanism, with which a notebook explains what it is about to measure."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt

from innolab.analysis.pictures import Picture


def sketch(title: str, rows: Mapping[str, Sequence[str]]) -> None:
    """A mechanism as chains of boxes. A step that starts with * is the one to watch, and ~ is one passed over."""
    width = max(map(len, rows.values()))
    _, ax = plt.subplots(figsize=(10, 0.5 + 1.05 * len(rows)))
    for y, (label, steps) in enumerate(rows.items()):
        ax.text(-0.44, y - 0.36, label, weight="bold")
        for x, step in enumerate(steps):
            fill, ink = {"*": ("#FBE3B3", "black"), "~": ("white", "0.55")}.get(step[0], ("#DCEBF5", "black"))
            ax.add_patch(plt.Rectangle((x - 0.44, y - 0.28), 0.88, 0.6, facecolor=fill, edgecolor="0.55"))
            ax.text(x, y + 0.02, step.lstrip("*~"), ha="center", va="center", fontsize=9, color=ink)
            if x:
                ax.annotate("", (x - 0.43, y), (x - 0.57, y), arrowprops={"arrowstyle": "->", "color": "0.2"})
    ax.set(xlim=(-0.5, width - 0.5), ylim=(len(rows) - 0.6, -0.6), title=title)
    ax.axis("off")
    Picture().publish()
