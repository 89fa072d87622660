"""Tail capture: calls wait in memory, and become a bundle only if their request fails."""
