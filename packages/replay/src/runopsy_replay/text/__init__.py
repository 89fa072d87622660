"""Text for people: terminals, ranges, progress and outlines."""
