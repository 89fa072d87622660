"""`tag`: labels by which a run is found again."""

from collections.abc import Mapping
from uuid import UUID

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError

MAX_TAG_CHARS = 500


def tag(**tags: object) -> None:
    """Label the current run, as in `tag(user="u7")`. Values are kept as text, and None is left out.

    The tag `thread` links the turns of one conversation. Outside a run this does nothing.
    """
    if (context := calls.current()) and context.handler:
        context.handler.tag(as_tags(tags))


def as_tags(values: Mapping[str, object]) -> dict[str, str]:
    return {_text(key): _text(value) for key, value in values.items() if value is not None}


def _text(value: object) -> str:
    return str(value)[:MAX_TAG_CHARS].encode(errors="replace").decode()


def read_tags(pairs: list[str]) -> dict[str, str]:
    """The values of `--tag K=V`."""
    tags: dict[str, object] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            raise RunopsyError(f"--tag takes KEY=VALUE, as in --tag user=u7, not {pair!r}.")
        if tags.setdefault(key.strip(), value) != value:
            raise RunopsyError(f"A run has one value for the tag {key!r}; give it once.")
    return as_tags(tags)


def infer_tags(values: Mapping[str, object]) -> None:
    """For an adapter: what a framework knows of the run. Only plain values are kept, and they replace no tag."""
    if (context := calls.current()) and context.handler:
        plain = {key: value for key, value in values.items() if isinstance(value, str | int | float | UUID)}
        context.handler.tag(as_tags(plain), inferred=True)
