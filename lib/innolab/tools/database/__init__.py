"""A user's dump and query log, and their replay."""
