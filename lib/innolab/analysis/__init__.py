"""Intervals, verdicts, and the plots that several notebooks share."""
