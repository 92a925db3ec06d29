"""A user's SQL files as a data set."""

from functools import partial
from pathlib import Path

from innolab import textfile
from innolab.workloads import sqltext
from innolab.workloads.datasets import Dataset, Part, fingerprint


def sql_data(*files: str | Path) -> Dataset:
    """The schema and data that SQL files create, such as a dump of one database."""
    texts = {str(file): textfile.read(Path(file).expanduser()) for file in files}
    parts: list[Part] = [
        partial(list, [(f"{file}, line {line}", sql) for line, sql in sqltext.statements(text, file)])
        for file, text in texts.items()
    ]
    return Dataset("sql", fingerprint(*texts.values()), 2 * sum(map(len, texts.values())), {}, parts)
