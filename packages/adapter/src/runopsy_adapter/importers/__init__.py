"""Turns other tools' traces into runs. `files.import_file` is the way in; each format is a module."""
