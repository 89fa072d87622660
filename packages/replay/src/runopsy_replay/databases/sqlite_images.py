"""A SQLite file's content, with only the rows that some statements read."""

import contextlib
from collections.abc import Iterable

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError
from runopsy_replay.databases import loading
from runopsy_replay.databases.catalog import QueryFailed
from runopsy_replay.databases.fixtures import Made, collect
from runopsy_replay.databases.sqlite_catalog import SqliteCatalog


def with_rows_read(content: bytes, statements: Iterable[Made]) -> tuple[bytes, list[str]]:
    """Also gives a sentence for each thing missing. The rows are as this content has them."""
    with calls.unrecorded(), contextlib.closing(SqliteCatalog(content)) as catalog:
        fixture = collect(catalog, "", statements, None, rewind=False)
        try:
            return loading.sqlite_image(fixture), fixture["gaps"]
        except RunopsyError as error:
            raise QueryFailed(str(error)) from None
