"""SQL statements as calls."""

DRIVERS: dict[str, str] = {}
"""A driver's module -> our seam, whose `patch(module)` is called once the driver is imported."""
