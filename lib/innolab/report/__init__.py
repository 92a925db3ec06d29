"""The report of a run: one file that opens with the answer, and that still works when it is sent to someone."""
