"""Starts a fork, and does for it what its isolation forbids."""
