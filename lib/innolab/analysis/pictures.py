"""A finished figure: captioned, saved and shown, and captioned again when a verdict on it comes in."""

import textwrap
import uuid
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from innolab import kernel
from innolab.analysis.style import GREY
from innolab.results import folder as store

METADATA = "innolab"  # the key, in an output's metadata, of the figure's name


class Picture:
    def __init__(self, name: str = "", remarks: Sequence[str] = (), data: pd.DataFrame | None = None) -> None:
        """Takes over the current figure. With `data`, it is also saved as SVG, beside its numbers."""
        self._figure, self._name, self._remarks, self._data = plt.gcf(), name, remarks, data
        self._caption = self._figure.text(0.01, -0.01, "", va="top", fontsize=8, color=GREY, in_layout=True)
        self._display_id = ""
        plt.close(self._figure)

    def publish(self, folder: Path | None = None, verdicts: Sequence[str] = ()) -> None:
        width = int(self._figure.get_figwidth() * 16)
        self._caption.set_text("\n".join(textwrap.fill(line, width) for line in (*verdicts, *self._remarks)))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for kind in ("png",) if self._data is None else ("png", "svg"):
                with store.replacing(folder / f"{self._name}.{kind}") as scratch:
                    self._figure.savefig(scratch, format=kind, bbox_inches="tight")
            if self._data is not None:
                store.write_table(folder, self._name, self._data)
        if kernel.shell():
            from IPython.display import display

            metadata = {"image/png": {"alt": self._in_words(verdicts)}, METADATA: self._name}
            update, self._display_id = bool(self._display_id), self._display_id or uuid.uuid4().hex
            display(self._figure, metadata=metadata, display_id=self._display_id, update=update)

    def _in_words(self, verdicts: Sequence[str]) -> str:
        sentences = [self._figure.get_suptitle()]
        for ax in self._figure.axes:
            axes = " against ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
            sentences.append(": ".join(filter(None, (ax.get_title(), axes))))
        return " ".join(
            " ".join(f"{one.rstrip('.')}." for one in dict.fromkeys([*sentences, *verdicts]) if one).split()
        )
