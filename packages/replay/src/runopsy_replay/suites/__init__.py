"""Regression suites: many recorded runs against today's code."""
