"""Who runs a notebook, as its namespace tells."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from innolab.study import cells

OUTPUT = "__innolab_output__"  # `innolab run` sets this variable in the kernel


@dataclass(frozen=True)
class Surroundings:
    output: Path | None  # under `innolab run`: where a replay's findings and figures go, since its run stays unchanged
    by_hand: bool  # in JupyterLab, whose server names the session


def of(namespace: Mapping[str, Any]) -> Surroundings:
    output = Path(namespace[OUTPUT]) if OUTPUT in namespace else None
    # A kernel that papermill starts from within JupyterLab inherits the session's name.
    return Surroundings(output, "__session__" in namespace and not output and not cells.injected(namespace))
