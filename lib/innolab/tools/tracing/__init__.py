"""Following a thread instruction by instruction, and what can be told from that."""
