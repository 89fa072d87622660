"""Child processes: running one to its end, and passing on its output and our signals."""
