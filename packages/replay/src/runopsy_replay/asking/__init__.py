"""Asking a model of our own accord: for a fix, for its opinion of a run, or for its guess at a cause."""
