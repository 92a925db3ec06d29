"""The journal of a run, and what counts as the same experiment."""
