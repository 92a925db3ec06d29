"""Turn other tools' logs into a run folder."""
