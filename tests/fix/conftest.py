import os
import shutil
import sys

import pytest

from tests.support.project import Project

PROGRAMS = ("git", "sh", "bwrap", "node", "grep", "cat", "sleep", "cp", "env", "wc", "ls")


@pytest.fixture
def project(tmp_path, world, sandboxed):
    """Its PATH, home and environment are its own, so no real key or agent program can be found."""
    project, programs = Project(tmp_path / "project", world), tmp_path / "bin"
    programs.mkdir()
    for name in PROGRAMS:
        if found := shutil.which(name):
            (programs / name).symlink_to(found)
    (programs / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (programs / "python").chmod(0o755)
    project.env = {"PATH": str(programs), "HOME": str(tmp_path), "WORLD": world.url, "LANG": "C.UTF-8"}
    project.env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return project


@pytest.fixture
def keyed(project):
    project.env |= {"OPENAI_API_KEY": "stand-in-key-1234", "OPENAI_BASE_URL": f"{project.world.url}/v1"}
    return project
