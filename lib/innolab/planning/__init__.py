"""Arms into a plan."""
