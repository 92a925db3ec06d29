"""The scripts in tools/ that keep the repository small and its environment fixed."""

import base64
import io
import runpy

import matplotlib.pyplot as plt
import pytest
import yaml
from nbformat import v4

from helpers import ROOT


@pytest.fixture(scope="module")
def refresh():
    return runpy.run_path(ROOT / "tools/refresh.py")


def picture(title, **metadata):
    figure, file = plt.figure(figsize=(2, 1)), io.BytesIO()
    figure.suptitle(title, size=8, color="0.4")
    figure.savefig(file, metadata=metadata)
    plt.close(figure)
    return file.getvalue()


def showing(*pictures):
    data = [{"image/png": base64.b64encode(png).decode()} for png in pictures]
    outputs = [v4.new_output("display_data", one) for one in data]
    return v4.new_notebook(cells=[v4.new_code_cell("plot()", outputs=outputs)])


def test_a_notebook_keeps_the_pictures_that_look_the_same(refresh):
    old, saved_again, changed = picture("1.38"), picture("1.38", Software="another"), picture("1.33")
    notebook = showing(old, old)
    refresh["take_outputs"](showing(saved_again, changed), notebook)
    assert old != saved_again and notebook.cells[0].outputs == showing(old, changed).cells[0].outputs


def test_a_reference_run_keeps_the_linked_figures_that_look_the_same(refresh, tmp_path):
    stored = {"same.png": picture("a"), "unlinked.png": picture("e"), "other.png": picture("b"), "gone.png": b""}
    fresh = {"same.png": picture("a", Software="another"), "unlinked.png": picture("e"), "other.png": picture("d")}
    for folder, files in (("stored", stored), ("fresh", fresh)):
        (tmp_path / folder).mkdir()
        for name, content in files.items():
            (tmp_path / folder / name).write_bytes(content)
    refresh["take_figures"](tmp_path / "fresh", tmp_path / "stored", {"same.png", "other.png", "gone.png"})
    kept = {path.name: path.read_bytes() for path in (tmp_path / "stored").iterdir()}
    assert kept == {"same.png": stored["same.png"], "other.png": fresh["other.png"]}


def test_the_reference_runs_hold_just_the_pictures_that_a_page_links_to(refresh):
    for run in (ROOT / "data/reference").iterdir():
        assert {path.name for path in run.glob("figures/*")} == refresh["linked_pictures"](run / "figures"), run.name


def test_the_lock_file_is_for_this_environment_and_names_no_host():
    text = (ROOT / "environment.lock.yml").read_text()
    heading = runpy.run_path(ROOT / "tools/lock.py")["heading"]()
    assert text.splitlines()[0] == heading, "environment.yml has changed. Run: ./lab exec python tools/lock.py"
    assert "://" not in text and yaml.safe_load(text)["channels"] == ["conda-forge"]
