"""What serves only a user's own database: an option file, a running server, a dump, and the knobs to try."""
