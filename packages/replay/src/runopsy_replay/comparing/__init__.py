"""Compares runs: step beside step, a replay with its recording, and a finished run with a check."""
