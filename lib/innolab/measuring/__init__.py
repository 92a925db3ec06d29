"""Runs a plan, here or on Dask, and builds each trial's row."""
