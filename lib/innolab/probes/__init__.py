"""Readings that a trial can take from its server."""
