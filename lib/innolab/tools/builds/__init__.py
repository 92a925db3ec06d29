"""Other binaries of an engine."""
