"""A server that someone else runs: changing it safely, and watching it."""
