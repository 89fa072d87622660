"""Follows the router: serves recorded results, files and values, and records the replay in turn."""
