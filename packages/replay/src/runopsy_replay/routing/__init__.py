"""Decides what a replay does with each call. Nothing here performs a call or writes a file."""
