"""Three load drivers behind one interface."""
