"""What only some notebooks or commands need. The rest of the library never imports from here."""
