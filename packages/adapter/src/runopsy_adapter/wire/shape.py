"""What we need to know of a model API's wire format.

`args` is always a model step's arguments: the request's JSON body with its `url` added.
"""

from typing import Any, NamedTuple

from runopsy_core.errors import RunopsyError

Args = dict[str, Any]


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any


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

    def messages(self, args: Args) -> list[dict[str, Any]]:
        """The conversation, each message with `role` and `content`, the system prompt included."""
        return []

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
