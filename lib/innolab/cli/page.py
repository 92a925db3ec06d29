"""The report: one file that opens with the answer, and that still works when it is sent to someone."""

from collections import Counter
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from jinja2 import Environment
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from innolab.cli import findings
from innolab.kernel import ANSWER, METADATA

_TEMPLATE = Path(__file__).with_name("report.html.j2")
_CELLS = """{% extends 'classic/base.html.j2' %}
{% block input_group %}<details class="code"><summary>Code</summary>{{ super() }}</details>{% endblock %}"""


def page(notebook: nbformat.NotebookNode, folder: Path) -> str:
    exporter = HTMLExporter(
        template_name="basic", raw_template=_CELLS, exclude_input_prompt=True, exclude_output_prompt=True
    )
    body = BeautifulSoup(exporter.from_notebook_node(notebook)[0], "html.parser")
    for unwanted in body.select("a.anchor-link, script"):
        unwanted.decompose()
    title = heading.extract().get_text() if (heading := body.find("h1")) else "A study"
    for link in body.select("a[href]:not([href^='http'], [href^='#'])"):  # the reader may have no copy of innolab
        link.replace_with(f"{link.get_text()} ({_in_the_collection(str(link['href']))})")
    for table in body.find_all("table"):
        table.wrap(body.new_tag("div", attrs={"class": "wide"}))
    for number, section in enumerate(body.find_all("h2"), 1):
        section["id"] = f"section-{number}"
    found, pictures = findings.stored(folder), _pictures(notebook)
    answer, figure = _answer(notebook)
    lead = next(
        (row for row in found if row["figure_id"] and row["verdict"] != "not_testable"), found[0] if found else None
    )
    template = Environment(autoescape=True).from_string(_TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        title=title,
        answer=answer,
        lead=lead,
        findings=found,
        counts=Counter(row["answer"] or row["verdict"].replace("_", " ") for row in found),
        picture=pictures.get(figure or (lead["figure_id"] if lead else "")) or next(iter(pictures.values()), None),
        sections=[(section["id"], section.get_text()) for section in body.find_all("h2")],
        code_colours=HtmlFormatter().get_style_defs(".highlight"),
        body=str(body),
    )


def _in_the_collection(href: str) -> str:
    path = href.partition("#")[0]
    return path.removeprefix("../") if path.startswith("../") else f"notebooks/{path}"


def _answer(notebook: nbformat.NotebookNode) -> tuple[str, str]:
    """The sentence and the figure that the notebook gave to Study.answer."""
    given = [output for output in _outputs(notebook) if ANSWER in output.get("metadata", {})]
    return (given[-1].data["text/plain"], given[-1].metadata[ANSWER]) if given else ("", "")


def _outputs(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def _pictures(notebook: nbformat.NotebookNode) -> dict[str, dict[str, Any]]:
    return {
        name: {"png": output.data["image/png"], "alt": output.metadata["image/png"]["alt"]}
        for output in _outputs(notebook)
        if (name := output.get("metadata", {}).get(METADATA)) and "image/png" in output.data
    }
