"""Finds runs and the words in them, through an index, and reads a run as a conversation."""
