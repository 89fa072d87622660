"""Writes a run in other tools' formats. Each format is a module with `export(run, exact)`."""
