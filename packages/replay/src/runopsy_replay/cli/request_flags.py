"""A request's fields as a command's flags, and back."""

import argparse
from typing import Any, TypeVar, get_origin

from runopsy_replay.operations.requests import Request
from runopsy_replay.views.command_lines import flag_of

R = TypeVar("R", bound=Request)


def add_flags(parser: argparse.ArgumentParser, request: type[Request]) -> None:
    groups: dict[str | None, Any] = {None: parser}
    for name, option in request.options().items():
        field = request.model_fields[name]
        is_several = get_origin(field.annotation) in (list, dict)
        said: dict[str, Any] = {"help": option.help, "metavar": option.metavar, "type": option.read}
        if option.is_positional:
            parser.add_argument(name, nargs=("+" if field.is_required() else "*") if is_several else None, **said)
            continue
        if field.annotation is bool:
            said = {"help": option.help, "action": "store_true"}
        elif is_several:
            said |= {"action": "append", "nargs": len(option.metavar) if isinstance(option.metavar, tuple) else None}
        elif option.alone is not None:
            said |= {"nargs": "?", "const": option.alone}
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        flags = filter(None, (option.short, flag_of(name)))
        # Null is a value for a field that takes any JSON, so only its absence can say that it was not given.
        default = {"default": argparse.SUPPRESS} if field.annotation is Any else {}
        groups[option.group].add_argument(*flags, required=field.is_required(), **said, **default)


def read_request(options: argparse.Namespace, request: type[R]) -> R:
    fields = {name: getattr(options, name) for name in request.options() if hasattr(options, name)}
    for name, value in fields.items():
        if value and get_origin(request.model_fields[name].annotation) is dict:
            fields[name] = dict(value)
    return request.of(**fields)
