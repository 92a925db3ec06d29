"""Readings from the server and the host."""
