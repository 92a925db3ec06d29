"""A user's option file, as settings that are safe in a sandbox."""
