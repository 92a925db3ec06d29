"""Work out what the columns of a user's table hold, from their headings."""

import re
import unicodedata
from dataclasses import dataclass

from innolab.tools.importing.logged import BUCKET, INTERVAL, SAMPLE

THROUGHPUTS = ("tps", "qps", "tpmc")
# Names that the importer fills in itself, or that would collide when factors are joined to another table.
RESERVED = frozenset(
    {"trial_id", "experiment", "source", "line", "logged_workload", "phase", *INTERVAL, *BUCKET, *SAMPLE}
)

_PER_SECOND = r"_(?:per_)?(?:s|sec|second)"
_RATES = {
    "tps": rf"tps|(?:transactions?|trx|txns?|tx|events){_PER_SECOND}",
    "qps": rf"qps|(?:queries|query|requests|req){_PER_SECOND}",
    "tpmc": r"tpm_?c|nopm|notpm",
}
_FILLER = r"(?:throughput|avg|average|mean|total)"
_PLAIN = {
    "threads": r"(?:(?:n|no|nr|num|number)_?(?:of_)?|client_|concurrent_)?"
    r"(?:threads?|thds?|thr|clients|connections|conns?|concurrency|users|vusers)(?:_count)?",
    "repeat": r"(?:repeat|repetition|rep|run|iteration|iter|trial|round)(?:_no|_number)?",
    "duration_s": r"duration(?:_s|_sec|_seconds)?",
    "errors": r"errors?",
    "throughput": r"(?:avg_|average_|mean_)?throughput",
}
_LATENCY_WORDS = {"lat", "latency", "response", "time", "rt", "percentile", "pct"}
MS = {"ms": 1.0, "msec": 1.0, "us": 0.001, "μs": 0.001, "usec": 0.001, "s": 1000.0, "sec": 1000.0}
_STATISTICS = {"avg": "mean", "average": "mean", "mean": "mean", "max": "max", "median": "p50"}
_SPREAD = re.compile(r"(?:^|_)(?:std|stdev|stddev|sd|min|max|err|error|ci|cv|ratio|gain|diff|change|per)(?:_|$)")


@dataclass(frozen=True)
class Column:
    name: str
    scale: float = 1.0  # to the unit in the name
    series: str = ""  # for one of several throughput columns side by side: what sets it apart

    @property
    def is_measured(self) -> bool:
        return self.name in (*THROUGHPUTS, "throughput", "duration_s", "errors") or is_latency(self.name)


def is_latency(name: str) -> bool:
    return bool(re.fullmatch(r"(?:p\d+|mean|max)_ms", name))


def column(heading: str) -> Column:
    """A heading's column. The name holds only letters, digits and underscores, so it is never a formula."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading[:200]).lower())
    name = "_".join(words)
    for known, pattern in _PLAIN.items():
        if re.fullmatch(pattern, name):
            return Column(known)
    for known, pattern in _RATES.items():
        if re.fullmatch(rf"(?:{_FILLER}_)*(?:{pattern})(?:_{_FILLER}|_{known})*", name):
            return Column(known)
        if (rate := re.search(rf"(?:^|_)(?:{pattern})(?:_|$)", name)) and not _SPREAD.search(
            name.replace(rate[0], "_")
        ):
            return Column(known, series=name.replace(rate[0], "_").strip("_"))
    rest = [word for word in words if word not in _LATENCY_WORDS and word not in MS]
    if len(rest) == 1:
        percentile = re.fullmatch(r"(?:p|lat)?([5-9]\d)(?:th|p)?", rest[0])
        statistic = f"p{percentile[1]}" if percentile else _STATISTICS.get(rest[0])
        units = [MS[word] for word in words if word in MS]
        if statistic and units:
            return Column(f"{statistic}_ms", units[0])
    return Column(f"table_{name}" if name in RESERVED else name)
