"""Counts live model calls against a plan's ceiling.

A call is charged an estimate before it is made, so calls side by side cannot all slip under the ceiling. The
provider's count then takes the estimate's place. Where none comes, as in a stream without usage, the estimate stands.
"""

import functools
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_adapter.wire.conversation import as_text
from runopsy_adapter.wire.shape import Reply
from runopsy_core.run.model import Step, Trace
from runopsy_core.values.trees import Tree, map_strings, tag_of
from runopsy_replay.planning.costs import price, usage_in
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import call_of

_BYTES_A_TOKEN = 4
_UNKNOWN_REPLY_TOKENS = 1_000
_MEDIA_BYTES = 6_000
"""An image or a file is sent as a long text with no spaces, and costs about as much as this much prose."""
_MOST_REFERENCES = 8
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_SETTINGS = ("generationConfig", "generation_config", "inferenceConfig")


class Charge(NamedTuple):
    tokens: int = 0
    cost: float = 0.0
    """Only under a ceiling of cost."""


def total(charges: Iterable[Charge]) -> Charge:
    return Charge(*map(sum, zip(*charges, strict=True)))


class _Counted(NamedTuple):
    """A request whose tokens the provider told us."""

    size: int
    tokens: int


class Meter:
    def __init__(self, source: Trace, spec: ReplaySpec) -> None:
        self._source, self._spec, self._rules = source, spec, spec.rules
        self.is_on = spec.rules.max_tokens is not None or spec.rules.max_cost is not None
        self.charges: dict[int, Charge] = {}
        """By step."""
        self._in_background: dict[str, tuple[int, Call]] = {}
        """By its id, each response that a later GET will bring."""
        self._longest_live_reply = 0

    def with_call(self, call: Call) -> Charge:
        """What will have been used once this call, and those under way, have ended."""
        if not self.is_on:
            return Charge()
        models = [call.name, *(change["value"] for change in self._spec.changes if change["kind"] == "model")]
        tokens = self.estimate(call)
        dearest = max(self._rules.cost(model, tokens) for model in models)
        return total([*self.charges.values(), Charge(sum(tokens), dearest)])

    def begin(self, index: int, call: Call) -> None:
        if self.is_on and call.kind == "model":
            self._charge(index, call, self.estimate(call))

    def end(self, index: int, call: Call, response: Tree) -> None:
        if call.kind == "http" and (fetched := self._fetched(call)):
            index, call = fetched
        elif index not in self.charges:
            return
        reply = wire.read_reply(call.about, response)
        is_refused = wire.is_stored_response(response) and response["status"] >= 400
        if reply.tokens_in or reply.tokens_out:
            self._settle(index, call, [reply.tokens_in or 0, reply.tokens_out or 0], response)
        elif reply.has_content:
            self._longest_live_reply = max(self._longest_live_reply, _tokens_of(reply))
            self._charge(index, call, [self.estimate(call)[0], _tokens_of(reply)])
        elif reply.id:
            self._in_background[reply.id] = index, call
        elif is_refused and all(index != waiting for waiting, _ in self._in_background.values()):
            del self.charges[index]

    def estimate(self, call: Call) -> list[int]:
        """Input, then output. The input is judged by the counted request that is nearest in size."""
        args = call.args if isinstance(call.args, dict) and not tag_of(call.args) else {}
        size, shape = _size(args), wire.shape_of(call.about)
        known = min(reversed(self._counted), key=lambda it: abs(it.size - size), default=None)
        if known is None:
            read = size // _BYTES_A_TOKEN
        elif shape.previous(args):  # The provider adds the history that it keeps.
            read = self._counted[-1].tokens + size // _BYTES_A_TOKEN
        else:
            read = known.tokens + round((size - known.size) * min(known.tokens / known.size, 1 / 3))
        if args and not shape.messages(args):
            return [read, 0]
        settings = [args, *(args[key] for key in _SETTINGS if isinstance(args.get(key), dict))]
        limits = [it[key] for it in settings for key in _REPLY_LIMITS if isinstance(it.get(key), int) and it[key] > 0]
        longest = max(self._longest_recorded_reply, self._longest_live_reply) or _UNKNOWN_REPLY_TOKENS
        return [read, min([longest, *limits])]

    def _charge(self, index: int, call: Call, tokens: list[int]) -> None:
        self.charges[index] = Charge(sum(tokens), self._rules.cost(call.name, tokens))

    def _settle(self, index: int, call: Call, tokens: list[int], response: Tree) -> None:
        self._charge(index, call, tokens)
        self._counted.append(_Counted(_size(call.args), tokens[0]))
        self._longest_live_reply = max(self._longest_live_reply, tokens[1])
        if self._rules.max_cost is not None and (cost := price(call.name, usage_in(call.about, tokens, response))):
            self.charges[index] = Charge(sum(tokens), cost)

    def _fetched(self, call: Call) -> tuple[int, Call] | None:
        return self._in_background.get(call.name.removesuffix("/cancel").rpartition("/")[2])

    @functools.cached_property
    def _recorded(self) -> list[Step]:
        """The model calls that say most about the fork's: those from the fork step on, then those just before."""
        models, at = [step for step in self._source.steps if step.kind == "model"], self._spec.at or 0
        return sorted(models, key=lambda step: (step.index < at, abs(step.index - at)))

    @functools.cached_property
    def _counted(self) -> deque[_Counted]:
        steps = [step for step in self._recorded if step.tokens][:_MOST_REFERENCES]
        found = (_Counted(_size(step.args_tree), step.facts["tokens"][0]) for step in reversed(steps))
        return deque(found, _MOST_REFERENCES)

    @functools.cached_property
    def _longest_recorded_reply(self) -> int:
        uncounted = [step for step in self._recorded if not step.tokens][:_MOST_REFERENCES]
        counted = [step.facts["tokens"][1] for step in self._recorded if step.tokens]
        return max([0, *counted, *map(self._reply_tokens, uncounted)])

    def _reply_tokens(self, step: Step) -> int:
        reply = wire.read_reply(step.about, step.result_tree)
        if reply.id and not reply.has_content:
            fetches = (
                it for it in reversed(self._source.steps) if it.kind == "http" and it.name.endswith(f"/{reply.id}")
            )
            reply = next((wire.read_reply(step.about, it.result_tree) for it in fetches), reply)
        return reply.tokens_out or _tokens_of(reply)


def charged(steps: Iterable[Step], source: Trace, spec: ReplaySpec) -> list[Charge]:
    """What the meter makes of each model call among `steps`, also of one that a stop cut short."""
    meter = Meter(source, spec)
    meter.is_on = True
    for step in steps:
        if step.kind == "model" and step.tokens and spec.rules.max_cost is None:
            meter.charges[step.index] = Charge(step.tokens)
        elif step.kind == "model" or (step.kind == "http" and step.declared == "read"):
            meter.begin(step.index, call := call_of(step))
            meter.end(step.index, call, step.result_tree)
    return list(meter.charges.values())


def paid_by(fork: Trace, source: Trace, spec: ReplaySpec) -> list[Charge]:
    made = (step for step in fork.steps if step.source not in ("reused", "stubbed") and not step.facts.get("given"))
    return charged((step for step in made if "held" not in step.facts), source, spec)


def _size(args: Tree) -> int:
    def counted(text: str) -> str:
        is_media = len(text) > _MEDIA_BYTES and text.isascii() and " " not in text
        return text[:_MEDIA_BYTES] if is_media else text

    size = len(orjson.dumps(args))
    return size if size <= _MEDIA_BYTES else len(orjson.dumps(map_strings(args, counted)))


def _tokens_of(reply: Reply) -> int:
    said = reply.text + "".join(call.name + as_text(call.arguments) for call in reply.tool_calls)
    return -(-len(said.encode(errors="replace")) // _BYTES_A_TOKEN)
