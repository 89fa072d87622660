"""What we need to know of a model API's wire format.

`args` is always a model step's arguments: the request's JSON body with its `url` added.
"""

import json
import re
from collections.abc import Container
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from runopsy_adapter.wire import bodies
from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_core.errors import RunopsyError
from runopsy_core.run.identity import fingerprint
from runopsy_core.store.upgrades import Sight
from runopsy_core.values.trees import Tree

RequestArgs = Json
UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes in place of the signature of a call that it did not make."""
_MODEL_IN_URL = re.compile(
    r"(?<=/deployments/)[^/?]+(?=/)|(?<=/models/)(?!count-tokens)[^/:?]+(?=:(streamR|r)awPredict)"
    r"|(?<=/model/)[^?]+(?=/(invoke|converse))"
)
_API_ROOT = (
    r"(^POST [^/]+|/v\d\w*|/(api|openai|anthropic|azure-openai|compat|codex|inference|engines|models|serving-endpoints)"
    r"|/(deployments|engines)/[^/]+)"
)


def at_api_root(endpoint: str, route: str) -> bool:
    """Whether a route stands where a provider has it. `/v1/responses` does, and `/surveys/9/responses` does not."""
    return re.search(f"{_API_ROOT}{route}$", endpoint) is not None


def total(usage: Json, *keys: str) -> int | None:
    counts = [usage[key] for key in keys if isinstance(usage.get(key), int)]
    return sum(counts) if counts else None


def invented_id(prefix: str, args: RequestArgs) -> str:
    return f"{prefix}_changed_{fingerprint(args)[:12]}"


def history_key(args: RequestArgs) -> str:
    return next((key for key in ("messages", "contents", "input") if key in args), "messages")


def history(args: RequestArgs) -> list[Json]:
    items = args.get(history_key(args)) or []
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    return [items] if isinstance(items, dict) else list(items)


class Reply(NamedTuple):
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens_in: int | None = None
    tokens_out: int | None = None
    id: str | None = None

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.tool_calls)


class Shape:
    name: str
    kept_fields: tuple[str, ...] = ()
    """What the provider keeps from a conversation's first request, and rejects in one that continues it."""
    continues_once = False
    """Whether a reply that the provider keeps can be continued only once, and so never by a fork."""

    def fits(self, path: str, body: RequestArgs) -> bool:
        """Whether a POST is a call of this API. A near miss is a bare POST, which the gate blocks."""
        raise NotImplementedError

    def model(self, args: RequestArgs) -> str:
        return str(args.get("model", "model"))

    def step_name(self, args: RequestArgs, sight: Sight) -> str:
        """Azure, Vertex and Bedrock name the model in the URL."""
        found = _MODEL_IN_URL.search(args.get("url", "")) if sight.models_in_urls and "model" not in args else None
        return unquote(found[0]) if found else self.model(args)

    def is_certain(self, endpoint: str, args: RequestArgs) -> bool:
        """Whether nothing but a model would be sent this request."""
        return True

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        """The call's effect, with a reason unless it is `read`."""
        return "read", ""

    def system(self, args: RequestArgs) -> Any:
        """The system prompt, where the API keeps it apart from the messages."""
        return None

    def messages(self, args: RequestArgs) -> list[Json]:
        """The request's messages in its API's own form, the system prompt included."""
        system = self.system(args)
        return [{"role": "system", "content": system}, *history(args)] if system else history(args)

    def with_model(self, args: RequestArgs, name: str) -> RequestArgs:
        """Azure, Vertex and Bedrock name the model in the URL."""
        url, found = _MODEL_IN_URL.subn(lambda _: quote(name, safe="@"), args.get("url", ""))
        changed = {**args, "url": url} if found else dict(args)
        return {**changed, "model": name} if "model" in args or not found else changed

    def without_signatures(self, args: RequestArgs, stale: Container[str]) -> RequestArgs:
        """Without the reasoning that was signed for another prompt or model."""
        return args

    def previous(self, args: RequestArgs) -> str | None:
        """The id of the reply that this request continues, where the provider keeps the history."""
        return None

    def may_be_continued(self, args: RequestArgs) -> bool:
        """Whether the provider keeps this request and its reply."""
        return False

    def inlined(self, args: RequestArgs, earlier: RequestArgs, documents: list[Any]) -> RequestArgs:
        """The request with the exchange that it continues spelled out, for a provider that has never seen that."""
        return args

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        return args

    def is_streamed(self, args: RequestArgs) -> bool:
        return bool(args.get("stream"))

    def documents(self, response: Tree) -> list[Any]:
        return bodies.documents(response)

    def read(self, documents: list[Any]) -> Reply:
        """The reply in a response: one JSON document, or one for each streamed event."""
        return Reply()

    def plain_calls(self, documents: list[Any]) -> tuple[ToolCall, ...]:
        """The reply's calls as a recording without `Sight.all_tool_calls` made steps of them."""
        return self.read(documents).tool_calls

    def is_response(self, value: RequestArgs) -> bool:
        """Whether a user's `--result` is a whole response of this API."""
        return True

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        """A response document that says `reply`."""
        raise RunopsyError(f"The result of a {self.name} call must be the whole JSON response.")

    def stream(self, reply: Reply, args: RequestArgs) -> Tree:
        """A stored response that says `reply` as a stream."""
        lines = []
        for name, data in self.write_events(reply, args):
            lines += [f"event: {name}\n"] if name else []
            lines.append(f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n")
        return {"status": 200, "headers": {"content-type": "text/event-stream"}, "text": "".join(lines)}

    def write_events(self, reply: Reply, args: RequestArgs) -> list[tuple[str | None, Any]]:
        """The same as server-sent events: each one's name and data."""
        raise RunopsyError(f"The result of a streamed {self.name} call cannot be changed.")


def provider_tools(names: list[str], harmless: tuple[str, ...]) -> tuple[str, str]:
    """The effect of a request that carries tools of these types."""
    acting = [name for name in names if not name.startswith(harmless)]
    return ("unknown", f"the provider runs the tool {acting[0]} itself") if acting else ("read", "")
