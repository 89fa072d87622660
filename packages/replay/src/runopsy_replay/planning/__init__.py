"""Proposes forks. Nothing here performs a call or imports the user's code."""
