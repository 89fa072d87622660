import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import programs
from tests.support.project import Project
from tests.support.world import World

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def world():
    server = World()
    yield server
    server.stop()


@pytest.fixture
def project(tmp_path, world):
    return Project(tmp_path / "project", world)


@pytest.fixture
def here(project, monkeypatch):
    """The project, with this process inside it: for tests of the Python interface."""
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("RUNOPSY_STORE", raising=False)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    return project


@pytest.fixture(params=["sandbox", "guard"])
def isolation(request):
    if request.param == "sandbox":
        programs.require_sandbox()
    return request.param


@pytest.fixture
def sandboxed():
    programs.require_sandbox()


@pytest.fixture(scope="session")
def postgres():
    with programs.running_postgres() as server:
        yield server
