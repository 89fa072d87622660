"""Runs a replay in a process of its own."""
