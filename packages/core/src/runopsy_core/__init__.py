"""What a run is, and how it is kept. The public names are those of `runopsy_replay`."""

__all__: list[str] = []
