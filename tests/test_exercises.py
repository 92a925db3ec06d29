"""The exercises are done as they are worded: "set `name = value`", and "change `old` to `new`"."""

import ast
import re

import pytest

from helpers import NOTEBOOKS, execute_here
from innolab.cli import notebooks


def exercises(name):
    text = notebooks.load(name).cells[-1].source.partition("## Exercises")[2]
    return re.findall(r"^\*\*(\d)\.\*\* (.*)", text, re.MULTILINE)


def as_worded(name, words):
    notebook, edits = notebooks.load(name), re.findall(r"`([^`]+)` to `([^`]+)`", words)
    for old, new in edits:
        (cell,) = [cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source]
        cell.source = cell.source.replace(old, new)
    settings = re.findall(r"(?:[Ss]et|and) `(\w+) = ([^`]+)`", words)
    values = {key: ast.literal_eval(value) for key, value in settings}
    notebooks.check(notebook, values)
    return notebook, values, len(edits) + len(values)


LIVE = [
    pytest.param(name, words, id=f"{name} {number}")
    for name in NOTEBOOKS
    for number, words in exercises(name)
    if "works in a replay" not in words
]


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name[0].isdigit()])
def test_a_lessons_exercise_says_whether_it_needs_a_server(name):
    openings = ("This one works in a replay.", "This one needs a live server.")
    assert [words for _, words in exercises(name) if not words.startswith(openings)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_one_exercise_works_in_a_replay(name):
    (words,) = [words for _, words in exercises(name) if "works in a replay" in words]
    notebook, values, changes = as_worded(name, words)
    assert changes and execute_here(notebook, mode="replay", **values)["study"]


@pytest.mark.parametrize(("name", "words"), LIVE)
def test_an_exercises_parameters_are_accepted(name, words):
    notebook, values, _ = as_worded(name, words)
    opening = next(number for number, cell in enumerate(notebook.cells) if "lab.Study(" in cell.source)
    notebook.cells = notebook.cells[: opening + 1]
    assert "`-p " not in words and execute_here(notebook, mode="replay", **values)["study"]


@pytest.mark.exercises
@pytest.mark.parametrize(("name", "words"), LIVE)
def test_an_exercise_runs(tmp_path, name, words):
    notebook, values, _ = as_worded(name, words)
    assert execute_here(notebook, profile="smoke", run_dir=str(tmp_path), **values)["study"]
