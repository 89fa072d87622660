"""Tells a package that the user installed from their own source from a published library."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path


def is_users_package(package: str, file: str) -> bool:
    """Installed from a folder, an archive or a repository; started as the program; or put there by no installer."""
    site, is_in_site, _ = file.rpartition("/site-packages/")
    if not is_in_site:
        return False
    started = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return package == started.partition(".")[0] or package not in _published(f"{site}/site-packages")


@functools.cache
def _published(site: str) -> frozenset[str]:
    packages: set[str] = set()
    for folder in (*Path(site).glob("*.dist-info"), *Path(site).glob("*.egg-info")):
        # conda builds from a folder, and leaves that folder's address in every package.
        is_direct = (folder / "direct_url.json").exists() and _read(folder / "INSTALLER").strip() != "conda"
        if not (is_direct or _has_the_program(folder)):
            listing = _read(folder / "RECORD") or _read(folder / "top_level.txt") or folder.name.partition("-")[0]
            packages.update(re.findall(r"^\w+", listing, re.MULTILINE))
    return frozenset(packages)


def _has_the_program(distribution: Path) -> bool:
    program = os.path.basename((sys.argv or [""])[0])
    scripts = _read(distribution / "entry_points.txt").partition("[console_scripts]")[2].partition("\n[")[0]
    return any(line.partition("=")[0].strip() == program for line in scripts.splitlines() if "=" in line)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""
