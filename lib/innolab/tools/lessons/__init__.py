"""What the lessons look at: the pages of an index, connections that take turns, and sketches."""
