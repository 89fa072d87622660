"""Runs a replay on GitHub Actions: ship the tree, dispatch, follow, fetch, clean up."""

import importlib.util

from runopsy_core.errors import RunopsyError, needs_extra

if not all(map(importlib.util.find_spec, ("httpx", "nacl", "pyrage", "yaml"))):
    raise RunopsyError(needs_extra("Replaying on GitHub Actions", "cloud"))
