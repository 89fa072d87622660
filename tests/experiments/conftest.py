import pytest

from tests.support.world import World


@pytest.fixture
def project(project):
    """Charges go to a server of their own, since blame asks no read again where the run later acted."""
    bank = World()
    bank.ledger, project.env["BANK"] = project.world.ledger, bank.url
    yield project
    bank.stop()
