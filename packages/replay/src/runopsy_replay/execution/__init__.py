"""Performs approved plans: a child process, a copy of the workspace, and the gate."""
