"""Who runs a notebook, as its namespace tells."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from innolab.study import cells

OUTPUT, REPORT_OF = "__innolab_output__", "__innolab_report_of__"  # `innolab` sets these variables in the kernel


@dataclass(frozen=True)
class Surroundings:
    output: Path | None  # under `innolab run`: where a replay's findings and figures go, since its run stays unchanged
    report_of: Path | None  # the run whose report this pass over the notebook is for
    session: Path | None  # in JupyterLab: the notebook's file, or the name of a console


def of(namespace: Mapping[str, Any]) -> Surroundings:
    output, report_of, session = (
        Path(namespace[name]) if namespace.get(name) else None for name in (OUTPUT, REPORT_OF, "__session__")
    )
    # A kernel that papermill starts from within JupyterLab inherits the session's name.
    return Surroundings(output, report_of, None if output or cells.injected(namespace) else session)
