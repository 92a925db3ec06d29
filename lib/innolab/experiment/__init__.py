"""Arms into a shuffled plan; running and resuming it."""
