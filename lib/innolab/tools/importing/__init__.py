"""Turn other tools' logs into a run folder, and set any runs side by side."""

from innolab.tools.importing.gather import gather_runs
from innolab.tools.importing.importer import import_logs

__all__ = ["gather_runs", "import_logs"]
