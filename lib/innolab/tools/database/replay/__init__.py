"""A query log, run again as it happened on the dump that it began with."""
