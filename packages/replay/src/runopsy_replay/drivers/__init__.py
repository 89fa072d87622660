"""The entry points of the processes that a fork starts."""
