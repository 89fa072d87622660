"""The rows that a run read, and scratch databases to load them into."""
