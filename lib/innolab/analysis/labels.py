"""Words in place of the column names that seaborn puts on axes and into legends."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

_WORDS = {
    "qps": "queries per second",
    "tps": "transactions per second",
    "tpmc": "new orders a minute (tpmC)",
    "threads": "connections",
    "t_s": "seconds",
    "mean_ms": "mean latency, ms",
    "p50_ms": "median latency, ms",
    "p95_ms": "95th percentile of latency, ms",
    "p99_ms": "99th percentile of latency, ms",
    "client_cpu_us": "client CPU for a query, µs",
    "server_cpu_us": "server CPU for a query, µs",
}


def in_words(column: str) -> str:
    return _WORDS.get(column) or (column if column.startswith("innodb_") else column.replace("_", " "))


def tidy(figure: Figure) -> None:
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_label_text().isidentifier():
                axis.label.set_text(in_words(axis.get_label_text()))
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}")
        _tidy_legend(ax)


def _tidy_legend(ax: Axes) -> None:
    """Levels that are words explain themselves, and bare numbers or switches keep a heading."""
    if not (legend := ax.get_legend()):
        return
    heading = legend.get_title().get_text()
    levels = [text.get_text() for text in legend.get_texts()]
    if heading.isidentifier():
        bare = all(level.lower() in ("on", "off", "true", "false") or not level[:1].isalpha() for level in levels)
        legend.set_title(in_words(heading) * bare)
