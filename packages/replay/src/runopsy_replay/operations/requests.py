"""What a person asks for. A request's fields are its flags, its MCP parameters and its Python keywords.

A message names a field as its flag, and `Request.spelt_as_fields` respells it for those who typed no flag.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from runopsy_core.errors import RunopsyError
from runopsy_replay.comparing.judge_checks import Question
from runopsy_replay.text import typed
from runopsy_replay.views.command_lines import flag_of


@dataclasses.dataclass(frozen=True)
class Option:
    """How a field is explained and typed. A list or a mapping is typed by giving its flag several times."""

    help: str
    metavar: str | tuple[str, ...] | None = None
    read: Callable[[str], Any] = str
    group: str | None = None
    short: str | None = None
    is_positional: bool = False
    alone: str | None = None
    """The value of a flag that may be given without one."""

    def write(self, value: Any) -> str:
        """The reverse of `read`."""
        if self.read in (typed.pair, typed.variable):
            return f"{value[0]}={value[1]}"
        if self.read is typed.json_pair:
            return f"{value[0]}={json.dumps(value[1], ensure_ascii=False)}"
        is_json = self.read in (typed.json_value, typed.json_object)
        return json.dumps(value, ensure_ascii=False) if is_json else str(value)


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, Option]:
        return {
            name: option
            for name, field in cls.model_fields.items()
            for option in field.metadata
            if isinstance(option, Option)
        }

    @model_validator(mode="before")
    @classmethod
    def _as_given(cls, given: dict[str, Any]) -> dict[str, Any]:
        """One name stands for a list of it, a value may be given as it is typed, and None leaves a field unset."""
        fields = {}
        for name, value in given.items():
            kind = cls.model_fields[name].annotation if name in cls.model_fields else Any
            if value is None and kind is not Any:
                continue
            if get_origin(kind) is list:
                is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
                value = list(value) if is_several else [value]
            elif isinstance(value, str) and kind in (float | None, float) and name in cls.options():
                value = cls.options()[name].read(value)
            fields[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        return fields

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """The request, or an error that names the first bad field."""
        try:
            return cls(**fields)
        except ArgumentTypeError as error:
            raise RunopsyError(f"{error}.") from None
        except ValidationError as error:
            fault = error.errors()[0]
            name, given = str(fault["loc"][0]), repr(fault["input"])[:60]
            hint = f" It means: {option.help}." if (option := cls.options().get(name)) else ""
            if option and option.read is typed.json_pair:
                hint = f' It maps names to results, as in {name}={{"charge_card": "ok"}}.'
            raise RunopsyError(f"{flag_of(name)} cannot be {given}. {fault['msg']}.{hint}") from None

    @classmethod
    @contextlib.contextmanager
    def spelt_as_fields(cls) -> Iterator[None]:
        """Errors say `max_tokens` in place of `--max-tokens N`. A command in backticks stays as it is."""

        def respelt(match: re.Match[str]) -> str:
            name = (match[1] or "").replace("-", "_")
            return f"`{name}`" if name in cls.model_fields else match[0]

        try:
            yield
        except RunopsyError as error:
            error.args = (re.sub(r"`[^`]*`|(?<![\w-])--([a-z][a-z-]*)(?: [A-Z][A-Z:=]*\b)?", respelt, str(error)),)
            raise

    def words(self, *only: str) -> list[str]:
        """The arguments with which the command asks the same, or those of some fields."""
        positional: list[str] = []
        flags: list[str] = []
        for name, option in self.options().items():
            value, field, flag = getattr(self, name), type(self).model_fields[name], flag_of(name)
            is_default = name not in self.model_fields_set or (value == field.default and field.annotation is not Any)
            if is_default or (only and name not in only):
                continue
            kind = get_origin(field.annotation)
            for item in value.items() if kind is dict else value if kind is list else [value]:
                if option.is_positional:
                    positional.append(option.write(item))
                elif field.annotation is bool:
                    flags.append(flag)
                elif isinstance(option.metavar, tuple):
                    flags += [flag, *item]
                else:
                    text = option.write(item)
                    flags += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return [*positional, *flags]


Count = Annotated[int, Field(gt=0, strict=True)]
RunField = Annotated[str, Option("a run's id, its first characters, or `last`", "RUN", is_positional=True)]
Yes = Annotated[bool, Option("approve the plan without asking; never a held call", short="-y")]
RULES = "rules (each may be given several times; TOOL may be a glob)"
Stubs = Annotated[
    dict[str, Any], Option("give the tool this result, and do not perform it", "TOOL=JSON", typed.json_pair, RULES)
]


Live = Annotated[
    list[str],
    Option("give this read today's answer, and not its recorded one; a tool or an endpoint", "NAME", group=RULES),
]


class Isolated(Request):
    isolation: Annotated[
        Literal["sandbox", "guard"] | None,
        Option("`sandbox`, the default where it works, or `guard`", "LEVEL", str.lower),
    ] = None
    timeout: Annotated[
        float | None, Option("end a replay after this long, such as 90 or 5m", "TIME", typed.duration)
    ] = None

    @model_validator(mode="after")
    def _check_timeout(self) -> Self:
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise RunopsyError("The time limit must be a positive number of seconds.")
        return self


_CHECK = "what makes a run a failure"


class Checked(Request):
    check: Annotated[
        str | SkipJsonSchema[Callable[..., Any]] | None,
        Option(
            "a command that exits with 0 for a good run; it runs in the workspace, with the run's id in RUNOPSY_RUN",
            "CMD",
            typed.words,
            _CHECK,
        ),
    ] = None
    judge: Annotated[
        str | None, Option("a check that a model answers; yes passes", "QUESTION", typed.words, _CHECK)
    ] = None
    judge_model: Annotated[str, Option("the model that answers the judge's question", "NAME", group=_CHECK)] = ""

    @model_validator(mode="after")
    def _one_check(self) -> Self:
        if self.judge and self.check:
            raise RunopsyError("Give --check or --judge, not both; a check can call `runopsy judge` itself.")
        if self.judge_model and not self.judge:
            raise RunopsyError("--judge-model names the model for a question; add --judge QUESTION.")
        return self

    @property
    def any_check(self) -> str | Callable[..., Any] | None:
        return Question(self.judge, self.judge_model).command if self.judge else self.check

    @property
    def check_command(self) -> str | None:
        """For a check that is stored, or runs in another process."""
        if callable(check := self.any_check):
            raise RunopsyError("--check must be a shell command here, since it is kept with the result.")
        return check


class Spread(Request):
    jobs: Annotated[
        Count | None, Option("how many to run at once (default: one a core)", "N", typed.count, short="-j")
    ] = None
    scheduler: Annotated[str | None, Option("run on this Dask cluster, such as tcp://127.0.0.1:8786", "ADDRESS")] = None


class HarmlessRules(Isolated):
    """The rules of a fork that can perform no outside effect."""

    confine: Annotated[
        list[str], Option("run the tool in the copy of the workspace, with no network", "TOOL", group=RULES)
    ] = []
    stub: Stubs = {}
    live: Live = []


_ALLOW = "perform the tool's new calls FOR REAL; also an endpoint, as in 'POST api.example.com/search'"


class ForkRules(HarmlessRules):
    allow: Annotated[list[str], Option(_ALLOW, "TOOL", group=RULES)] = []
    allow_host: Annotated[
        list[str], Option("let child processes and C libraries reach this, ungated", "HOST:PORT", group=RULES)
    ] = []
    allow_path: Annotated[list[str], Option("let the fork write here, outside its workspace", "PATH", group=RULES)] = []
    repeat: Annotated[list[int | str], Option("perform this very call, once, FOR REAL", "STEP", group=RULES)] = []
    on_hold: Annotated[
        Literal["stop", "stub"] | None, Option("`stop` at a held call, or `stub` it and go on", "WAY", str.lower, RULES)
    ] = None
    agent: Annotated[
        str | None, Option("continue an imported run: this is called with its conversation", "MODULE:FUNCTION")
    ] = None
    command: Annotated[
        str | None, Option("fork an imported run with the program that made it, as this command starts it", "CMD")
    ] = None
    follow_thread: Annotated[
        bool, Option("then go on through the later turns of the run's thread, with their recorded messages")
    ] = False
