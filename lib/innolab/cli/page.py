"""An executed notebook as the body of its report."""

from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from innolab.analysis.pictures import Shown
from innolab.kernel import ANSWER, CAPTION, METADATA
from innolab.report import page

_CELLS = """{% extends 'classic/base.html.j2' %}
{% block input_group %}<details class="code"><summary>Code</summary>{{ super() }}</details>{% endblock %}
{% block data_png %}{{ resources.figure(output) | safe }}{% endblock %}
{% block display_data %}{% if not resources.is_caption(output) %}{{ super() }}{% endif %}{% endblock %}"""


def write(notebook: nbformat.NotebookNode, folder: Path) -> Path:
    exporter = HTMLExporter(
        template_name="basic", raw_template=_CELLS, exclude_input_prompt=True, exclude_output_prompt=True
    )
    helpers = {"figure": lambda output: page.figure(_shown(output)), "is_caption": _is_caption}
    body = BeautifulSoup(exporter.from_notebook_node(notebook, helpers)[0], "html.parser")
    for unwanted in body.select("a.anchor-link, script"):
        unwanted.decompose()
    title = heading.extract().get_text() if (heading := body.find("h1")) else "A study"
    for link in body.select("a[href]:not([href^='http'], [href^='#'])"):  # the reader may have no copy of innolab
        link.replace_with(f"{link.get_text()} ({_in_the_collection(str(link['href']))})")
    for table in body.find_all("table"):
        table.wrap(body.new_tag("div", attrs={"class": "wide"}))
    for number, section in enumerate(body.find_all("h2"), 1):
        section["id"] = f"section-{number}"
    sections = [(str(section["id"]), section.get_text()) for section in body.find_all("h2")]

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", []) if "metadata" in output]
    answers = [(output.data["text/plain"], output.metadata[ANSWER]) for output in outputs if ANSWER in output.metadata]
    pictures = {output.metadata[METADATA]: _shown(output) for output in outputs if output.metadata.get(METADATA)}
    colours = f"<style>{HtmlFormatter().get_style_defs('.highlight')}</style>"
    return page.write(folder, title, answers[-1] if answers else ("", ""), pictures, colours + str(body), sections)


def _in_the_collection(href: str) -> str:
    path = href.partition("#")[0]
    return path.removeprefix("../") if path.startswith("../") else f"notebooks/{path}"


def _is_caption(output: nbformat.NotebookNode) -> bool:
    """The report has it with its picture."""
    return CAPTION in output.metadata and "image/png" not in output.data


def _shown(output: nbformat.NotebookNode) -> Shown:
    alt = output.metadata.get("image/png", {}).get("alt", "A figure")
    return Shown(output.data["image/png"], alt, output.metadata.get(CAPTION, []))
