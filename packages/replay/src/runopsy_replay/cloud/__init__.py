"""Runs a replay on GitHub Actions: ship the tree, dispatch, follow, fetch, clean up."""

import importlib.util

from runopsy_core.errors import RunopsyError

if not all(map(importlib.util.find_spec, ("httpx", "nacl", "pyrage", "yaml"))):
    raise RunopsyError("Replays on GitHub Actions need the `cloud` extra: run `pip install '.[cloud]'` in a clone.")
