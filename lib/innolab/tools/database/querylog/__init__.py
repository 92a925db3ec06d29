"""From a server's slow or general log to a workload."""
