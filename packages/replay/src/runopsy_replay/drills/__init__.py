"""Scenarios hosted for people on other machines."""
