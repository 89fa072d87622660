"""Portable `.repro` files: a recording that can be replayed in another checkout."""
