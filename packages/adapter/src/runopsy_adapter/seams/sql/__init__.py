"""SQL statements as calls."""

DRIVERS: dict[str, str] = {
    "sqlite3": "runopsy_adapter.seams.sql.sqlite_seam",
    "psycopg": "runopsy_adapter.seams.sql.psycopg_seam",
}
"""A driver's module -> our seam, whose `patch(module)` is called once the driver is imported."""
