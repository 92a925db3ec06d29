"""What a picture carries, and what is text beside it."""

import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

import innolab as lab
from innolab.analysis import letters
from innolab.analysis.pictures import Picture

pytestmark = pytest.mark.filterwarnings("error:Glyph")


@pytest.fixture(autouse=True)
def only_matplotlibs_own_fonts(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    letters._family_with.cache_clear()


def test_a_later_verdict_changes_the_text_and_does_not_draw_again(tmp_path, monkeypatch):
    figure = plt.subplots(figsize=(2, 1))[0]
    picture = Picture("one", ["A caveat."], stand_ins="A stand-in.")
    picture.publish(tmp_path)
    monkeypatch.delattr(Figure, "savefig")
    picture.publish(tmp_path, ["REPRODUCED."])
    assert (tmp_path / "one.txt").read_text() == "REPRODUCED.\nA caveat.\n"
    assert [text.get_text() for text in figure.texts] == ["A stand-in."]


def test_letters_that_no_font_has_are_named_beside_the_picture(tmp_path):
    ax = plt.subplots(figsize=(3, 2))[1]
    ax.bar(["'北京'", "'上海'", "Köln"], [1, 2, 3])
    ax.set_title("北京 ⌚")  # the watch is only in another of matplotlib's fonts
    Picture("keys").publish(tmp_path)
    marks = {words: mark for mark, words in re.findall(r"(‹\d+›) is (\w+)", (tmp_path / "keys.txt").read_text())}
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [f"'{marks['北京']}'", f"'{marks['上海']}'", "Köln"]
    assert ax.get_title() == f"{marks['北京']} ⌚"


def test_a_lessons_plot_names_them_without_a_study(capsys):
    plt.close("all")
    figure = lab.plot_timeline(
        pd.DataFrame([{"step": 1, "sent": 1, "ended": 1, "who": "小明", "sql": "DO '北京'"}])
    ).figure
    figure.draw_without_rendering()
    plt.close(figure)
    said = capsys.readouterr().out
    assert "is 小明" in said and "is 北京" in said and any("DO '‹" in text.get_text() for text in figure.findobj(Text))


def test_no_legend_covers_a_trace():
    calls = {"kind": "call", "name": ["f", "g"], "start": 0, "end": [90, 40], "depth": [0, 1], "phase": ["a", "b"]}
    lock = {"kind": ["shared lock"], "name": "m", "start": 5, "end": 20}
    panels = lab.plot_trace(pd.concat(map(pd.DataFrame, (calls, lock)), ignore_index=True))
    panels[0].figure.draw_without_rendering()
    plt.close(panels[0].figure)
    assert not any(ax.get_legend().get_window_extent().overlaps(ax.bbox) for ax in panels)
