"""Turn other tools' logs into a run folder."""

from innolab.results.logs.importer import import_logs

__all__ = ["import_logs"]
