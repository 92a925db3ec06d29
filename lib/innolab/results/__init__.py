"""Run folders, measured or imported."""
