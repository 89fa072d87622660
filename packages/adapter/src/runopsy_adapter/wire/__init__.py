"""Model calls are known by their wire shape, on any host."""

from typing import Any

from runopsy_adapter.wire.anthropic_messages import AnthropicMessages
from runopsy_adapter.wire.auxiliary import Auxiliary, LaterAuxiliary
from runopsy_adapter.wire.bedrock import Bedrock
from runopsy_adapter.wire.conversation import MALFORMED, ToolCall
from runopsy_adapter.wire.gemini import Gemini
from runopsy_adapter.wire.gemini_interactions import GeminiInteractions
from runopsy_adapter.wire.http import endpoint
from runopsy_adapter.wire.ollama import Ollama
from runopsy_adapter.wire.openai_chat import OpenAIChat, parse_arguments
from runopsy_adapter.wire.openai_responses import OpenAIResponses
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import About, Seen
from runopsy_core.store.upgrades import Sight
from runopsy_core.values.trees import Tree, plain, tag_of

_ANSWER_KEYS = {
    *("choices", "output", "content", "candidates", "promptFeedback", "message", "response", "steps", "error"),
    *("data", "embedding", "embeddings", "results", "input_tokens", "inputTokens", "totalTokens", "usage", "object"),
}
_FIRST = (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini(), Auxiliary())
SHAPES: dict[str, Shape] = {
    shape.name: shape for shape in (*_FIRST, Bedrock(), Ollama(), GeminiInteractions(), LaterAuxiliary())
}


def recognise(path: str, body: Any, *, more_providers: bool = True) -> Shape | None:
    if not isinstance(body, dict) or "url" in body:
        return None
    known = SHAPES.values() if more_providers else _FIRST
    return next((shape for shape in known if shape.fits(path.rstrip("/"), body)), None)


def judge(shape: Shape, args: RequestArgs) -> tuple[str, About]:
    """A model call's effect, and what its step says of it."""
    about = About(shape=shape.name, endpoint=endpoint("POST", args["url"]))
    effect, why = shape.effect(args)
    if effect == "read" and not shape.is_certain(about["endpoint"].rstrip("/"), args):
        effect, why, about["doubtful"] = "unknown", "a POST that only resembles a model call", True
    if why:
        about["why"] = why
    return effect, about


def shape_of(about: About | None) -> Shape:
    """The shape of a model step. Imported steps name none, and hold chat messages."""
    return SHAPES.get((about or {}).get("shape", ""), SHAPES["openai-chat"])


def provider_of(about: About | None) -> str:
    """The host of a model step, with its port if it names one."""
    return (about or {}).get("endpoint", "").removeprefix("POST ").partition("/")[0]


def read_reply(about: About | None, response: Tree) -> Reply:
    """What a model step's result says; empty if it is an error, or not what its shape promises."""
    try:
        if tag_of(response):
            return Reply()
        return (
            (shape := shape_of(about)).read(shape.documents(response))
            if is_stored_response(response)
            else _given_reply(response)
        )
    except (AttributeError, KeyError, TypeError, RunopsyError):
        return Reply()


def calls_seen(about: About | None, response: Tree, sight: Sight) -> tuple[ToolCall, ...]:
    """The tools that a reply asks for, of those that a recording with this sight made steps of."""
    calls = read_reply(about, response).tool_calls
    if sight.all_tool_calls or not (calls and is_stored_response(response)):
        return calls
    try:
        return (shape := shape_of(about)).plain_calls(shape.documents(response))
    except MALFORMED:
        return ()


def facts(about: About | None, response: Tree) -> Seen:
    """What the journal keeps of a reply: its token counts, and the names of the tools that it asks for."""
    reply = read_reply(about, response)
    found: Seen = {"asks": [call.name for call in reply.tool_calls]} if reply.tool_calls else {}
    if isinstance(reply.tokens_in, int) or isinstance(reply.tokens_out, int):
        found["tokens"] = [reply.tokens_in or 0, reply.tokens_out or 0]
    elif not (reply.text or reply.tool_calls) and _is_no_models_answer(response):
        found["unlike_a_model"] = True
    return found


def _is_no_models_answer(response: Tree) -> bool:
    if not is_stored_response(response) or response["status"] >= 300 or "closed_early" in response:
        return False
    body = response.get("json")
    return isinstance(body, dict) and not body.keys() & _ANSWER_KEYS


def is_stored_response(value: Tree) -> bool:
    """Whether a value is in the form that HTTP and model steps keep: a status, and a body by kind."""
    keys = {"status", "headers", "json", "text", "bytes", "style", "chunks", "length", "closed_early", "error"}
    return (
        type(value) is dict
        and type(value.get("status")) is int
        and 100 <= value["status"] < 600
        and value.keys() <= keys
    )


def as_response(value: Tree, about: About | None, args: RequestArgs) -> Tree:
    """A user's result for an HTTP or model step, in the stored form.

    For a model that is its text, a message with `content` and `tool_calls`, or a whole response.
    """
    if is_stored_response(value):
        return {"headers": {"content-type": "application/json"} if "json" in value else {}, **value}
    value = plain(value)
    if about and "shape" in about:
        shape = shape_of(about)
        whole = isinstance(value, dict) and shape.is_response(value)
        if shape.is_streamed(args):
            return shape.stream(shape.read([value]) if whole else _given_reply(value), args)
        value = value if whole else shape.write(_given_reply(value), args)
    if isinstance(value, str):
        return {"status": 200, "headers": {"content-type": "text/plain; charset=utf-8"}, "text": value}
    return {"status": 200, "headers": {"content-type": "application/json"}, "json": value}


def _given_reply(value: Any) -> Reply:
    if isinstance(value, str):
        return Reply(value)
    try:
        content = value.get("content") or value.get("text") or ""
        blocks: list[Any] = content if isinstance(content, list) else [{"text": content}]
        calls: list[ToolCall] = []
        for call in [*(value.get("tool_calls") or ()), *(b for b in blocks if b.get("type") == "tool_use")]:
            function = call.get("function") or call
            arguments = parse_arguments(function.get("arguments", function.get("input", function.get("args", {}))))
            calls.append(ToolCall(call.get("id") or f"call_changed_{len(calls) + 1}", function["name"], arguments))
        if value.keys() & {"content", "text", "tool_calls"}:
            return Reply("".join(block.get("text", "") for block in blocks), tuple(calls))
    except (AttributeError, KeyError, TypeError):
        pass
    raise RunopsyError(
        "A model step's result is its text, as in '\"Hello\"', or a message, as in "
        '\'{"tool_calls": [{"name": "lookup", "arguments": {"id": 1}}]}\'.'
    )
