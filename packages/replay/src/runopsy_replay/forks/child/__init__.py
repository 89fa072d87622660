"""What runs inside a fork's process, before the user's code."""
