"""Python values as trees, which are JSON with tags, and the way back."""
