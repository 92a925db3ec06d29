"""What a notebook holds: its parameters, its findings, and what has gone stale."""
