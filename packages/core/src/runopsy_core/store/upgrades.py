"""Which calls a recorder makes steps of."""

COVERAGE = 2
"""Grows when recording makes steps of calls that it used to miss. A replay sees only what its recording could."""
