"""The seam for programs that are not Python: a local HTTP proxy in our own process."""
