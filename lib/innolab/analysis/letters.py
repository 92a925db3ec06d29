"""Letters that the figures' font lacks, such as Chinese ones, which would be drawn as boxes."""

import re
from functools import cache
from itertools import groupby

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.text import Text

_MARKS: dict[str, str] = {}  # by the words that they stand for, so that a key has the same one in every picture


def make_legible(figure: FigureBase) -> str:
    """Draw such letters in another installed font, or else as a mark such as ‹1›. Returns what the marks stand for."""
    for axis in figure.findobj(Axis):
        ticks = axis.get_majorticklabels()
        if (marked := list(map(_legible, ticks))) != [tick.get_text() for tick in ticks]:
            axis.set_ticks(axis.get_majorticklocs(), marked)  # or the axis would write its own labels again
    texts = figure.findobj(Text)
    for text in texts:
        text.set_text(_legible(text))
    used = set(re.findall(r"‹\d+›", " ".join(text.get_text() for text in texts)))
    key = ", ".join(f"{mark} is {words}" for words, mark in _MARKS.items() if mark in used)
    return f"No installed font has all of this picture's letters, so in it {key}." if key else ""


def tell(ax: Axes) -> None:
    """For a plot that may be shown with no caption."""
    if key := make_legible(ax.figure):
        print(key)


def _legible(text: Text) -> str:
    """Adds the fonts that the text needs, and returns its words with a mark for each stretch that no font has."""
    if text.get_text().isascii():
        return text.get_text()
    own, parts = font_manager.findfont(text.get_fontproperties()), []
    for family, letters in groupby(text.get_text(), lambda letter: "" if _has(own, letter) else _family_with(letter)):
        words = "".join(letters)
        if family and family not in text.get_fontfamily():
            text.set_fontfamily([*text.get_fontfamily(), family])
        parts.append(_MARKS.setdefault(words, f"‹{len(_MARKS) + 1}›") if family is None else words)
    return "".join(parts)


@cache
def _family_with(letter: str) -> str | None:
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name)
    for font in fonts:
        all_boxes = font.name.startswith(("Last Resort", "LastResort"))
        if font.style == "normal" and font.weight in (400, 500) and not all_boxes and _has(font.fname, letter):
            return font.name
    return None


def _has(font: str, letter: str) -> bool:
    return letter == "\n" or bool(font_manager.get_font(font).get_char_index(ord(letter)))
