"""How runs get in: calls and handlers, the recorder, seams, frameworks and importers."""

__all__: list[str] = []
