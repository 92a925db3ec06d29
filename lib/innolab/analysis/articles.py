"""What the articles state, from data/articles."""

import csv
import difflib

import pandas as pd

from innolab import paths
from innolab.errors import LabError

MANY_CORES = "many-cores"  # in place of a figure's id: every figure whose claim needs them


def _rows(name: str) -> list[dict[str, str]]:
    with paths.articles(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def figures() -> dict[str, dict[str, str]]:
    return {row["figure_id"]: row for row in _rows("figures")}


def stated(figure_id: str) -> dict[str, float]:
    """The numbers that the article states for a figure, by their labels in data/articles/effects.csv."""
    figure(figure_id)
    return {row["label"]: float(row["value"]) for row in _rows("effects") if row["figure_id"] == figure_id}


def effect(figure_id: str, label: str) -> float:
    if label not in (known := stated(figure_id)):
        raise LabError(f"The article states no {label!r} for {figure_id}. It states: {'; '.join(known) or 'nothing'}.")
    return known[label]


def citation(figure_id: str) -> str:
    article = next(row for row in _rows("articles") if row["article"] == figure(figure_id)["article"])
    return ", ".join(filter(None, (article["author"], f"“{article['title']}”", article["year"])))


def figure(figure_id: str) -> dict[str, str]:
    known = figures()
    if figure_id not in known:
        nearest = difflib.get_close_matches(figure_id, known, 1, 0)[0]
        raise LabError(f"There is no figure {figure_id!r}. The nearest is {nearest}; the `list` command shows all.")
    return known[figure_id]


def published(workload: str, source: str = "percona") -> pd.DataFrame:
    """Transactions a second by engine and threads. runbooks/forecast.md says where they come from."""
    curves = pd.read_csv(paths.articles("curves"))
    for column, wanted in {"source": source, "workload": workload}.items():
        if wanted not in (known := curves[column].unique()):
            raise LabError(f"There is no published curve for {wanted!r}. Choose from {', '.join(known)}.")
        curves = curves[curves[column] == wanted]
    return curves.reset_index(drop=True)


def published_versions() -> pd.DataFrame:
    """Mark Callaghan's throughput on one connection. runbooks/versions.md says where it comes from."""
    return pd.read_csv(paths.articles("versions"))
