"""What we need to know of a model API's wire format.

`args` is always a model step's arguments: the request's JSON body with its `url` added.
"""

from typing import Any, NamedTuple

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_core.errors import RunopsyError

Args = Json


def history_key(args: Args) -> str:
    return next((key for key in ("messages", "contents", "input") if key in args), "messages")


def history(args: Args) -> list[Json]:
    items = args.get(history_key(args)) or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)


class Reply(NamedTuple):
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens_in: int | None = None
    tokens_out: int | None = None


class Shape:
    name: str

    def fits(self, path: str, body: Args) -> bool:
        """Whether a POST is a call of this API. A near miss is a bare POST, which the gate blocks."""
        raise NotImplementedError

    def model(self, args: Args) -> str:
        return str(args.get("model", "model"))

    def effect(self, args: Args) -> tuple[str, str]:
        """The call's effect, with a reason unless it is `read`."""
        return "read", ""

    def system(self, args: Args) -> Any:
        """The system prompt, where the API keeps it apart from the messages."""
        return None

    def messages(self, args: Args) -> list[Json]:
        """The request's messages in its API's own form, the system prompt included."""
        system = self.system(args)
        return [{"role": "system", "content": system}, *history(args)] if system else history(args)

    def with_model(self, args: Args, name: str) -> Args:
        return {**args, "model": name}

    def with_system(self, args: Args, text: str) -> Args:
        return args

    def is_streamed(self, args: Args) -> bool:
        return bool(args.get("stream"))

    def read(self, documents: list[Any]) -> Reply:
        """The reply in a response: one JSON document, or one for each streamed event."""
        return Reply()

    def is_response(self, value: Args) -> bool:
        """Whether a user's `--result` is a whole response of this API."""
        return True

    def write(self, reply: Reply, args: Args) -> Any:
        """A response document that says `reply`."""
        raise RunopsyError(f"The result of a {self.name} call must be the whole JSON response.")

    def write_events(self, reply: Reply, args: Args) -> list[tuple[str | None, Any]]:
        """The same as server-sent events: each one's name and data."""
        raise RunopsyError(f"The result of a streamed {self.name} call cannot be changed.")


def provider_tools(names: list[str], harmless: tuple[str, ...]) -> tuple[str, str]:
    """The effect of a request that carries tools of these types."""
    acting = [name for name in names if not name.startswith(harmless)]
    return ("unknown", f"the provider runs the tool {acting[0]} itself") if acting else ("read", "")
