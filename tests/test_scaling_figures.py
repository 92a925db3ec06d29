"""`./lab reproduce` asks only for the arms that its figure draws. The reference run answers in place of servers."""

from types import SimpleNamespace

import pandas as pd
import pytest

import innolab as lab
from helpers import execute_here
from innolab.analysis import articles
from innolab.cli import notebooks
from innolab.study.replayed import Replayed

FIGURES = {key: row["notebook"] for key, row in articles.figures().items()}
CASES = [key for key, name in FIGURES.items() if name in ("hot_mutexes", "scalability")]


def reproduce(monkeypatch, figure_id):
    """The arms of each experiment that was asked for, the names of the tables, and the figure's data."""
    arms_of, tables, drawn = {}, set(), {}
    opening, measuring, recording = lab.Study.__init__, lab.Study.measure, lab.Study.record

    def open_for_the_figure(study, *given, **declared):
        opening(study, *given, **declared)
        study.parameters.figure = figure_id  # a replay takes the stored run's

    def measure(study, name, arms, **options):
        arms_of[name], run = pd.DataFrame(arms), measuring(study, name, arms, **options)
        asked = pd.MultiIndex.from_frame(arms_of[name])
        trials = run.trials[pd.MultiIndex.from_frame(run.trials[asked.names]).isin(asked)]
        arms_of[name] = trials[asked.names].drop_duplicates()  # without those that an engine cannot run
        return SimpleNamespace(trials=trials, table=run.table)

    def record(study, name, observe, *_):
        tables.add(name)
        return observe() if name == "chosen" else recording(study, name, observe)  # it is computed from the matrix

    monkeypatch.setattr(Replayed, "measure", lambda *_: None)
    monkeypatch.setattr(Replayed, "record", lambda *_: None)
    monkeypatch.setattr(lab.Study, "record", record)
    monkeypatch.setattr(lab.Study, "__init__", open_for_the_figure)
    monkeypatch.setattr(lab.Study, "measure", measure)
    monkeypatch.setattr(lab.Study, "control", lambda study, *_, **__: study.run.experiment("control"))  # not drawn
    monkeypatch.setattr(lab.Study, "figure", lambda _, name, data, *__, **___: drawn.update({name: data}))
    notebook = notebooks.load(FIGURES[figure_id])
    notebooks.only_for(notebook, figure_id)
    execute_here(notebook, mode="replay")
    return arms_of, tables, drawn[figure_id]


@pytest.mark.parametrize("figure_id", CASES)
def test_a_figure_measures_only_what_it_draws(monkeypatch, figure_id):
    arms_of, tables, drawn = reproduce(monkeypatch, figure_id)
    if figure_id in ("500k-best-of", "500k-scaling"):  # they draw the best cells, for which the matrix is the search
        assert set(arms_of.pop("matrix").transport) == set(arms_of["winners"].transport)
    for name, arms in arms_of.items():
        varied = [factor for factor in arms if arms[factor].nunique() > 1]
        if name == "winners":  # a winner's connections and spin delay were chosen, and not varied
            varied = [factor for factor in varied if factor not in ("threads", "spin_wait_delay")]
        assert set(varied) <= set(drawn), name
        assert len(arms.merge(drawn[varied].drop_duplicates())) == len(arms), name
    if figure_id == "leapfrog-lock-open":  # its data would hold any further engine, and its bars would not
        assert arms_of["locks"].engine.nunique() == 2
    assert tables - {"cpu_sets", "chosen"} == {
        "500k-single-table": {"point_lines"},
        "leapfrog-tables": {"table_lines"},
        "leapfrog-read-only": {"read_only_lines"},
        "leapfrog-read-write": {"read_write_lines"},
        "500k-scaling": {"lines", "wrapped_lines"},
    }.get(figure_id, set())
