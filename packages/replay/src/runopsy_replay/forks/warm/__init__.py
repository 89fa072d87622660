"""Starts forks from a process that has imported the libraries already. It is an optimisation: do not extend it."""
