"""The C programs, and how they are compiled."""
