"""SQL statements as calls."""

DRIVERS: dict[str, str] = {
    "sqlite3": "runopsy_adapter.seams.sql.sqlite_seam",
    "aiosqlite": "runopsy_adapter.seams.sql.aiosqlite_seam",
    "asyncpg": "runopsy_adapter.seams.sql.asyncpg_seam",
    "psycopg2": "runopsy_adapter.seams.sql.psycopg2_seam",
    "psycopg": "runopsy_adapter.seams.sql.psycopg_seam",
}
"""A driver's module -> our seam, whose `patch(module)` is called once the driver is imported."""
