"""Writes the command that asks for something."""

import shlex

from runopsy_core.store.runs import Store


def command(store: Store, *words: object) -> str:
    """What to type, in the folder where this process began."""
    return shlex.join(["runopsy", *map(str, words), *store_flags(store)])


def store_flags(store: Store) -> list[str]:
    return ["--store", str(store.path)] if store.path != Store().path else []


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def flags(**values: object) -> list[str]:
    """`allow_host=["a", "b"]` becomes `--allow-host a --allow-host b`. What is unset is left out."""
    words = []
    for name, value in values.items():
        flag = flag_of(name)
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(flag)
            elif item is not None and item is not False:
                words += [f"{flag}={item}"] if str(item).startswith("-") else [flag, str(item)]
    return words
