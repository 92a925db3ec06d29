"""A folder's findings and figures as a page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from innolab.analysis.pictures import Shown
from innolab.report import findings
from innolab.results import folder as store

_TEMPLATES = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)


def figure(picture: Shown) -> str:
    """It fits the screen, and a tap opens it at full size."""
    return _TEMPLATES.get_template("figure.html.j2").render(picture=picture)


def write(
    folder: Path,
    title: str,
    answer: tuple[str, str],
    pictures: Mapping[str, Shown],
    body: str,
    sections: Sequence[tuple[str, str]],
) -> Path:
    """`answer` is a sentence and the name of its figure. `body` is the notebook as HTML."""
    found, (sentence, name) = findings.stored(folder), answer
    judged = (row for row in found if row["figure_id"] and row["verdict"] != "not_testable")
    lead = next(judged, found[0] if found else None)
    first = pictures.get(name or (lead["figure_id"] if lead else "")) or next(iter(pictures.values()), None)
    text = _TEMPLATES.get_template("report.html.j2").render(
        title=title,
        answer=sentence,
        lead=lead,
        findings=found,
        counts=Counter(row["answer"] or row["verdict"].replace("_", " ") for row in found),
        picture=figure(first) if first else "",
        sections=sections,
        body=body,
    )
    folder.mkdir(parents=True, exist_ok=True)
    store.write_text(path := folder / "report.html", text)
    return path
