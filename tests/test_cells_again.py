"""After Run All, any cell can be run again, and then gives what it gave before."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import innolab as lab
from helpers import NOTEBOOKS, execute_here
from innolab.analysis import pictures
from innolab.cli import notebooks


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_cell_runs_a_second_time(name, monkeypatch):
    drawn, store = {}, lab.Study.figure

    def figure(study, name, data, *more, **options):
        """What is on the axes tells one picture from another, without the time that it takes to render them."""
        axes = [(ax.get_title(), ax.get_xlabel(), ax.get_ylabel(), len(ax.lines)) for ax in plt.gcf().axes]
        assert drawn.setdefault(name, (axes, data.to_csv())) == (axes, data.to_csv()), name
        store(study, name, data, *more, **options)

    monkeypatch.setattr(lab.Study, "figure", figure)
    monkeypatch.setattr(pictures.Picture, "publish", lambda *_, **__: None)
    notebook = notebooks.load(name)
    namespace = execute_here(notebook, mode="replay")
    findings = namespace["study"].finish()
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    opening = next(number for number, cell in enumerate(cells) if "lab.Study(" in cell)
    for cell in reversed(cells[opening + 1 :]):  # so that each meets whatever the later ones have left
        exec(cell, namespace)
        plt.close("all")
    again = namespace["study"].finish()
    pd.testing.assert_frame_equal(*(table.sort_values("claim", kind="stable") for table in (findings, again)))
    exec(cells[opening], namespace)
