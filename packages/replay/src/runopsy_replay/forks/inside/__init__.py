"""What runs in a Python fork's own process, before the user's code. It decides nothing."""
