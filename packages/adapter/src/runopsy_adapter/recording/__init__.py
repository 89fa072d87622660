"""Turns what the seams see into a stored run."""
