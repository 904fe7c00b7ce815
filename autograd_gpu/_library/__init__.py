"""Named operators: those that users define, and names for the built-in ones."""
