import shutil

import pytest

from tests.support import programs


@pytest.fixture
def outsider(project, tmp_path):
    """A project for programs that are not Python, with an empty home and no proxy."""
    programs.require_sandbox()
    if not (shutil.which("node") and shutil.which("curl")):
        pytest.skip("Node and curl are needed")
    (tmp_path / "home").mkdir()
    project.env = {name: value for name, value in project.env.items() if "proxy" not in name.lower()}
    project.env["HOME"] = str(tmp_path / "home")
    return project
