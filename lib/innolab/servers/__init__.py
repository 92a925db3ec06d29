"""Find or install an engine, translate its options, and run it in a sandbox."""
