import shutil

import pytest

from tests.bundles.shop import record_failure
from tests.support.project import Project
from tests.support.world import World


@pytest.fixture(scope="session")
def server_side(tmp_path_factory):
    """A checkout where the agent has failed and been packed. Its servers and its database are gone."""
    world = World()
    project = Project(tmp_path_factory.mktemp("server") / "shop", world)
    try:
        project.packed = record_failure(project)
    finally:
        world.stop()
    (project.folder.parent / "shop.db").unlink()
    return project


@pytest.fixture
def laptop(server_side, project):
    """Another folder with the same code and the bundle, and none of the server's store or model settings."""
    shutil.copytree(server_side.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".runopsy"))
    project.env["WORLD"] = server_side.world.url
    del project.env["OPENAI_API_KEY"], project.env["OPENAI_BASE_URL"]
    return project
