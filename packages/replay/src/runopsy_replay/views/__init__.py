"""Prints runs, plans and differences. No decisions are made here."""
