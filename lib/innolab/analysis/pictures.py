"""A finished figure. The picture has its title and a line that names its stand-ins, and the rest is text beside it."""

import base64
import html
import io
import textwrap
import uuid
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from innolab import kernel
from innolab.analysis import labels, letters
from innolab.analysis.style import GREY
from innolab.results import folder as store

_LETTERS_AN_INCH = 15


class Picture:
    def __init__(
        self, name: str = "", remarks: Sequence[str] = (), data: pd.DataFrame | None = None, stand_ins: str = ""
    ) -> None:
        """Takes over the current figure. With `data`, it is also saved as SVG, beside its numbers."""
        self._figure, self.name, self._data, self._stand_ins = plt.gcf(), name, data, stand_ins
        self._display_id = ""
        if stand_ins:
            line = textwrap.fill(stand_ins, int(self._figure.get_figwidth() * _LETTERS_AN_INCH))
            self._figure.text(0.01, -0.01, line, va="top", fontsize=9, color=GREY, parse_math=False)
        labels.tidy(self._figure)
        self._remarks = [letters.make_legible(self._figure), *remarks]
        plt.close(self._figure)

    def publish(self, folder: Path | None = None, verdicts: Sequence[str] = ()) -> None:
        """Save and show it. When it is published again with another verdict, only the text changes."""
        caption = [line for line in (*verdicts, *self._remarks) if line]
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for kind, content in self._drawn.items():
                with store.replacing(folder / f"{self.name}.{kind}") as scratch:
                    scratch.write_bytes(content)
            store.write_text(folder / f"{self.name}.txt", "".join(f"{line}\n" for line in caption))
            if self._data is not None:
                store.write_table(folder, self.name, self._data)
        if kernel.shell():
            self._show(caption)

    @cached_property
    def _drawn(self) -> dict[str, bytes]:
        drawn = {}
        for kind in ("png",) if self._data is None else ("png", "svg"):
            self._figure.savefig(file := io.BytesIO(), format=kind, bbox_inches="tight", metadata={"Date": None})
            drawn[kind] = file.getvalue()
        return drawn

    def _show(self, caption: Sequence[str]) -> None:
        from IPython.display import display

        update, self._display_id = bool(self._display_id), self._display_id or uuid.uuid4().hex
        metadata = {"image/png": {"alt": self._in_words()}, kernel.METADATA: self.name, kernel.CAPTION: caption}
        png = base64.b64encode(self._drawn["png"]).decode()
        display({"image/png": png}, raw=True, metadata=metadata, display_id=self._display_id, update=update)
        if self.name:
            text = {"text/html": f'<small class="mathjax_ignore">{"<br>".join(map(html.escape, caption))}</small>'}
            display(text, raw=True, metadata={kernel.CAPTION: []}, display_id=f"{self._display_id}+", update=update)

    def _in_words(self) -> str:
        sentences = [self._figure.get_suptitle()]
        for ax in self._figure.axes:
            axes = " against ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
            sentences.append(": ".join(filter(None, (ax.get_title(), axes))))
        sentences.append(self._stand_ins)
        return " ".join(" ".join(f"{one.rstrip('.')}." for one in dict.fromkeys(sentences) if one).split())
