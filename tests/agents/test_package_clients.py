"""The gateway's differential test, for the clients that are slow to start."""

import pytest

from tests.gateway.conftest import outsider  # noqa: F401
from tests.gateway.test_real_clients import SLOW_TO_START, compare, start  # noqa: F401


@pytest.mark.parametrize("client", SLOW_TO_START)
def test_a_client_does_the_same_or_a_gap_says_why(outsider, tmp_path, start, client):  # noqa: F811
    compare(client, outsider, tmp_path, start)
