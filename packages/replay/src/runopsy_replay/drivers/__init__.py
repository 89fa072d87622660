"""The entry points of the processes that a fork starts."""


def attach(argument: str) -> None:
    """For `boot.attaching`, which has made us importable by now. The driver that is started next does the rest."""
