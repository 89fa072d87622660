"""Scenario packs: tasks with faults and a verifier, played by agents or people in the sandbox."""
