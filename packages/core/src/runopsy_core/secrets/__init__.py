"""Finds secrets, and takes them out of whatever is stored."""
