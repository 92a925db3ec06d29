"""Words for the lessons' pictures."""

from typing import Any

import pandas as pd


def text(value: Any) -> str:
    """A cell of text, as it comes back from a CSV file: missing if it was empty, and a number if it looked like one."""
    if pd.isna(value):
        return ""
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


def shortened(words: str, characters: int) -> str:
    """Without its middle, since long keys often differ only at one end."""
    half = (characters - 1) // 2
    return words if len(words) <= characters else f"{words[:half]}…{words[-half:]}"


def plain(words: str) -> str:
    """Matplotlib would set what lies between two dollar signs as a formula."""
    return words.replace("$", r"\$")
