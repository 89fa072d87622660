"""Reads the program's objects: a function's arguments, a generator, and the state that a tool depends on."""
