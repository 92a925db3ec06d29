"""A finished figure: captioned, saved and shown, and captioned again when a verdict on it comes in."""

import base64
import html
import io
import textwrap
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.text import Annotation

from innolab import kernel
from innolab.analysis import labels
from innolab.analysis.style import BLUE, GREY, RED
from innolab.results import folder as store

_SCALE_INCHES = 0.75


class Size(NamedTuple):
    """An effect that an article states, and the same effect here."""

    label: str
    article: float
    value: float
    low: float
    high: float


class Shown(NamedTuple):
    """A figure on a page, where its caption is text."""

    png: str  # in base64
    alt: str
    caption: Sequence[str]


class Picture:
    def __init__(self, name: str = "", remarks: Sequence[str] = (), data: pd.DataFrame | None = None) -> None:
        """Takes over the current figure. With `data`, it is also saved as SVG, beside its numbers."""
        self._figure, self.name, self._remarks, self._data = plt.gcf(), name, remarks, data
        self._verdicts = self._figure.text(0.01, -0.01, "", va="top", fontsize=10, in_layout=True)
        below: dict[str, Any] = {"xycoords": self._verdicts, "xytext": (0, -5), "textcoords": "offset points"}
        self._small_print = self._figure.add_artist(
            Annotation("", (0, 0), va="top", fontsize=8, color=GREY, clip_on=False, **below)
        )
        self._display_id = ""
        self._scales: list[Axes] = []
        self.shown: Shown | None = None  # in a notebook
        labels.tidy(self._figure)
        plt.close(self._figure)

    def publish(self, folder: Path | None = None, verdicts: Sequence[str] = (), sizes: Sequence[Size] = ()) -> None:
        step = _SCALE_INCHES / self._figure.get_figheight()
        for ax in self._scales:
            ax.remove()
        self._scales = [self._figure.add_axes((0.36, -(n + 0.62) * step, 0.5, 0.3 * step)) for n in range(len(sizes))]
        for ax, size in zip(self._scales, sizes, strict=True):
            if ax is not self._scales[0]:
                ax.sharex(self._scales[0])
            _draw_scale(ax, size)
        self._verdicts.set_y(-0.02 - step * len(sizes))
        for text, lines, an_inch in ((self._verdicts, verdicts, 13), (self._small_print, self._remarks, 16.5)):
            width = int(self._figure.get_figwidth() * an_inch)
            text.set(text="\n".join(textwrap.fill(line, width) for line in lines if line), visible=True)
        caption = [line for line in (*verdicts, *self._remarks) if line]
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for kind in ("png",) if self._data is None else ("png", "svg"):
                with store.replacing(folder / f"{self.name}.{kind}") as scratch:
                    self._figure.savefig(scratch, format=kind, bbox_inches="tight", metadata={"Date": None})
            if self._data is not None:
                store.write_table(folder, self.name, self._data)
        if kernel.shell():
            plt.setp([self._verdicts, self._small_print], visible=False)
            self._figure.savefig(png := io.BytesIO(), format="png", dpi="figure", bbox_inches="tight")
            self.shown = Shown(base64.b64encode(png.getvalue()).decode(), self._in_words(verdicts), caption)
            self._show(self.shown)

    def _show(self, shown: Shown) -> None:
        from IPython.display import display

        update, self._display_id = bool(self._display_id), self._display_id or uuid.uuid4().hex
        metadata = {"image/png": {"alt": shown.alt}, kernel.METADATA: self.name, kernel.CAPTION: shown.caption}
        display({"image/png": shown.png}, raw=True, metadata=metadata, display_id=self._display_id, update=update)
        if self.name:
            text = {
                "text/html": f'<small class="mathjax_ignore">{"<br>".join(map(html.escape, shown.caption))}</small>'
            }
            display(text, raw=True, metadata={kernel.CAPTION: []}, display_id=f"{self._display_id}+", update=update)

    def _in_words(self, verdicts: Sequence[str]) -> str:
        sentences = [self._figure.get_suptitle()]
        for ax in (ax for ax in self._figure.axes if ax not in self._scales):
            axes = " against ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
            sentences.append(": ".join(filter(None, (ax.get_title(), axes))))
        return " ".join(
            " ".join(f"{one.rstrip('.')}." for one in dict.fromkeys([*sentences, *verdicts]) if one).split()
        )


def _draw_scale(ax: Axes, size: Size) -> None:
    """Both on one line, with the point of no effect."""
    ax.axvline(1, color="black", linewidth=1)
    ax.plot([size.low, size.high], [0, 0], color=BLUE, linewidth=2)
    rightmost = size.value > size.article
    for name, value, marker, colour, after in (
        ("here", size.value, "o", BLUE, rightmost),
        ("the article", size.article, "D", RED, not rightmost),
    ):
        if not pd.isna(value):
            ax.plot(value, 0, marker, color=colour)
            place: dict[str, Any] = {"ha": "left" if after else "right", "xytext": (-4 if after else 4, 11)}
            ax.annotate(f"{name}: {value:.3g}", (value, 0), textcoords="offset points", size=9, color=colour, **place)
    ax.set(yticks=[], xmargin=0.15)
    ax.set_ylabel(size.label or "The size of the effect", rotation=0, ha="right", va="center", size=9)
    ax.tick_params(labelsize=8, pad=0)
