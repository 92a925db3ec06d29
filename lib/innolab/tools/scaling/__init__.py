"""Models of how throughput grows with threads and cores."""
