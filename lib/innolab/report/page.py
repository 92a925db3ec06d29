"""An executed notebook as a page, under its answer and its findings."""

from collections import Counter
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from jinja2 import Environment, FileSystemLoader
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from innolab.kernel import ANSWER, CAPTION, METADATA
from innolab.report import findings
from innolab.results import folder as store

_TEMPLATES = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
_CELLS = """{% extends 'classic/base.html.j2' %}
{% block input_group %}<details class="code"><summary>Code</summary>{{ super() }}</details>{% endblock %}
{% block data_png %}{{ resources.figure(output) | safe }}{% endblock %}
{% block display_data %}{% if not resources.is_caption(output) %}{{ super() }}{% endif %}{% endblock %}"""


def write(notebook: nbformat.NotebookNode, folder: Path) -> None:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", []) if "metadata" in output]
    answers = [(output.data["text/plain"], output.metadata[ANSWER]) for output in outputs if ANSWER in output.metadata]
    pictures = {output.metadata[METADATA]: output for output in outputs if output.metadata.get(METADATA)}
    sentence, name = answers[-1] if answers else ("", "")
    found = findings.stored(folder)
    judged = (row for row in found if row["figure_id"] and row["verdict"] != "not_testable")
    lead = next(judged, found[0] if found else None)
    first = pictures.get(name or (lead["figure_id"] if lead else "")) or next(iter(pictures.values()), None)
    body = _body(notebook)
    title = heading.extract().get_text() if (heading := body.find("h1")) else "A study"
    text = _TEMPLATES.get_template("report.html.j2").render(
        title=title,
        answer=sentence,
        lead=lead,
        findings=found,
        counts=Counter(row["answer"] or row["verdict"].replace("_", " ") for row in found),
        picture=_figure(first) if first else "",
        sections=[(section["id"], section.get_text()) for section in body.find_all("h2")],
        body=f"<style>{HtmlFormatter().get_style_defs('.highlight')}</style>{body}",
    )
    store.write_text(folder / "report.html", text)


def _body(notebook: nbformat.NotebookNode) -> BeautifulSoup:
    exporter = HTMLExporter(
        template_name="basic", raw_template=_CELLS, exclude_input_prompt=True, exclude_output_prompt=True
    )
    helpers = {"figure": _figure, "is_caption": _is_caption}
    body = BeautifulSoup(exporter.from_notebook_node(notebook, helpers)[0], "html.parser")
    for unwanted in body.select("a.anchor-link, script"):
        unwanted.decompose()
    for link in body.select("a[href]:not([href^='http'], [href^='#'])"):  # the reader may have no copy of innolab
        link.replace_with(f"{link.get_text()} ({_in_the_collection(str(link['href']))})")
    for table in body.find_all("table"):
        table.wrap(body.new_tag("div", attrs={"class": "wide"}))
    for number, section in enumerate(body.find_all("h2"), 1):
        section["id"] = f"section-{number}"
    return body


def _in_the_collection(href: str) -> str:
    path = href.partition("#")[0]
    return path.removeprefix("../") if path.startswith("../") else f"notebooks/{path}"


def _is_caption(output: nbformat.NotebookNode) -> bool:
    """The report has it with its picture."""
    return CAPTION in output.metadata and "image/png" not in output.data


def _figure(output: nbformat.NotebookNode) -> str:
    """It fits the screen, and a tap opens it at full size."""
    alt = output.metadata.get("image/png", {}).get("alt", "A figure")
    caption = output.metadata.get(CAPTION, [])
    return _TEMPLATES.get_template("figure.html.j2").render(png=output.data["image/png"], alt=alt, caption=caption)
