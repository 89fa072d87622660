"""The conformance suite for framework adapters. docs/frameworks/writing-an-adapter.md says what a program must do."""

from runopsy_replay.conformance.checks import Conformance

__all__ = ["Conformance"]
