"""Seams: the places where a library's calls are turned into ours.

A seam is patched in once and stays; outside a run it passes straight through.
"""
