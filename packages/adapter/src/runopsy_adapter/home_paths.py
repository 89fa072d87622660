"""The home folder, and which of its paths are programs' own."""

import os


def home_folder() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def is_housekeeping(relative: str) -> bool:
    """Whether a path under the home folder is where programs keep things, and not people."""
    return relative.startswith((".", "Library/")) or relative == "Library"


def is_home_housekeeping(path: str) -> bool:
    home = f"{home_folder()}/"
    return path.startswith(home) and is_housekeeping(path.removeprefix(home))
