"""Compare releases of the server by what they execute, and find the one in which that changed."""
