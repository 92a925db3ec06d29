"""What the lessons look at: the pages of an index, and connections that take turns."""
