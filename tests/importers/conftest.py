import json

import pytest

from runopsy_adapter.importers.files import import_file


@pytest.fixture
def imported(here):
    """Imports JSON, text or bytes, and gives the first run."""

    def read(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path = here.folder / "trace.json"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return here.load(import_file(here.store, path).runs[0])

    return read
