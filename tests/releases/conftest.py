import pytest

from tests.releases.make_samples import HOME
from tests.support.project import Project


@pytest.fixture
def shop(made, world):
    """The folder of the samples that the module's `made` has unpacked."""
    return Project(HOME / "shop", world)
