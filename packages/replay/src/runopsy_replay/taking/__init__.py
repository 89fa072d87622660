"""Brings a run's files home: as a patch, a folder or a branch."""
