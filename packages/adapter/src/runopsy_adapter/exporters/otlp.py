"""A run as one OpenTelemetry trace in OTLP JSON, under the GenAI conventions."""

from typing import Any

from runopsy_adapter.exporters import providers
from runopsy_adapter.exporters.exact import began, exact_run
from runopsy_adapter.importers.otel import EXACT_ATTRIBUTE
from runopsy_adapter.importers.trace import digest
from runopsy_adapter.wire.conversation import ChatMessage, Json, as_text
from runopsy_adapter.wire.turns import Turn, request, turns
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run

_INTERNAL, _CLIENT = 1, 3
_STATUS_CODES = {"ok": 1, "error": 2, "failed": 2}


def _attributes(fields: Json) -> list[Json]:
    return [
        {"key": key, "value": {"intValue": str(value)} if type(value) is int else {"stringValue": as_text(value)}}
        for key, value in fields.items()
        if value is not None
    ]


def _message(message: ChatMessage) -> Json:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.answers, "response": message.content}]
    else:
        parts = [{"type": "text", "content": as_text(message.content)}] if message.content else []
    parts += [{"type": "tool_call", "id": ask.id, "name": ask.name, "arguments": ask.arguments} for ask in message.asks]
    return {"role": message.role, "parts": parts}


class _Spans:
    def __init__(self, run: Run) -> None:
        self._run, self._origin = run, int(began(run) * 1e6) * 1000
        families = [[step for step in run.steps if step.parent is None], *run.children.values()]
        found = [turn for family in families for turn in turns(family)]
        self._turns: dict[Step, Turn] = {turn.step: turn for turn in found if turn.step}
        self._call_ids = {use.step: use.ask.id for turn in found for use in turn.uses}

    def span(self, index: int, name: str, start: int, end: int, status: str, fields: Json) -> Json:
        return {
            "traceId": digest([self._run.id]),
            "spanId": digest([self._run.id, index])[:16],
            "name": name,
            "kind": _INTERNAL,
            # The index keeps steps in order when they have the same time, or none.
            "startTimeUnixNano": str(self._origin + start * 1000 + index),
            "endTimeUnixNano": str(self._origin + max(start, end) * 1000 + (index or len(self._run.steps)) + 1),
            "attributes": _attributes(fields),
            "status": {"code": _STATUS_CODES.get(status, 0)},
        }

    def of(self, step: Step) -> Json:
        if step.kind == "model":
            name, fields = f"{providers.operation(step)} {step.name}", self._model(step)
        elif step.kind in ("tool", "stage"):
            name, fields = f"execute_tool {step.name}", self._tool(step)
        else:
            name, fields = step.name, {"runopsy.args": step.args, "runopsy.result": step.result}
        fields |= {"runopsy.step": step.index, "runopsy.status": step.status, "runopsy.source": step.source}
        error = step.result if step.status == "error" else None
        if step.status == "error":
            fields["error.type"] = str(error.get("error", "_OTHER")) if isinstance(error, dict) else "_OTHER"
        span = self.span(step.index, name, step.began, step.ended or 0, step.status, fields)
        span["parentSpanId"] = digest([self._run.id, step.parent or 0])[:16]
        return span if step.kind in ("tool", "stage") else {**span, "kind": _CLIENT}

    def _model(self, step: Step) -> Json:
        reply, tokens = self._turns[step].reply, step.facts.get("tokens", (None, None))
        output = [{**_message(reply), "finish_reason": "tool_call" if reply.asks else "stop"}]
        operation = providers.operation(step)
        converses = operation in providers.CONVERSATIONS
        return {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": providers.provider(step),
            "server.address": providers.address(step).hostname,
            "gen_ai.request.model": step.name,
            "gen_ai.input.messages": [_message(message) for message in request(step)] if converses else None,
            "gen_ai.output.messages": output if converses and step.status == "ok" else None,
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
        }

    def _tool(self, step: Step) -> Json:
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": self._call_ids.get(step),
            "gen_ai.tool.call.arguments": step.args,
            "gen_ai.tool.call.result": as_text(step.result) if step.has_result else None,
        }


def export(run: Run, exact: bool) -> Any:
    writer = _Spans(run)
    spans = [writer.of(step) for step in run.steps]
    name = run.header.title or "agent"
    fields: Json = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    models = (step for step in run.steps if step.kind == "model")
    fields["gen_ai.provider.name"] = next(map(providers.provider, models), "unknown")
    fields |= {"runopsy.id": run.id, "runopsy.parent": run.parent, "runopsy.status": run.status}
    fields[EXACT_ATTRIBUTE] = exact_run(run, spans) if exact else None
    end = max((step.ended or step.began for step in run.steps), default=0)
    root = writer.span(0, f"invoke_agent {name}", 0, end, run.status, fields)
    scope = {"scope": {"name": "runopsy-replay"}, "spans": [root, *spans]}
    return {"resourceSpans": [{"resource": {"attributes": _attributes({"service.name": name})}, "scopeSpans": [scope]}]}
