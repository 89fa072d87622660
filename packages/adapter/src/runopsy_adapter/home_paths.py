"""The home folder, and which of its paths are programs' own."""

import os

from runopsy_core.files.logins import is_login

logins_read: set[str] = set()
"""The log-ins that this process has opened, from the home folder on. A library may read one before a run begins."""


def home_folder() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def note_opened(path: str) -> None:
    """Every `open` comes here, so nothing is asked of the disk."""
    home = f"{os.environ.get('HOME', '').rstrip('/')}/"
    may_be_one = path.startswith(home) and path.count("/", len(home)) < 5 and not path.endswith((".py", ".pyc"))
    if may_be_one and is_login(relative := os.path.normpath(path.removeprefix(home))):
        logins_read.add(relative)


def is_housekeeping(relative: str) -> bool:
    """Whether a path under the home folder is where programs keep things, and not people."""
    return relative.startswith((".", "Library/")) or relative == "Library"


def is_home_housekeeping(path: str) -> bool:
    home = f"{home_folder()}/"
    return path.startswith(home) and is_housekeeping(path.removeprefix(home))
