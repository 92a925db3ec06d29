"""Facts about the machine, and readings from its kernel."""
