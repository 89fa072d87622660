"""What model calls cost, in US dollars, by the table that the `genai-prices` library ships. Nothing is fetched."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import MALFORMED, Json
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step, Trace
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation
    from genai_prices.types import Usage as LibraryUsage

    from runopsy_replay.routing.spec import ReplaySpec

_READERS = {
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "anthropic-messages": ("anthropic", "default"),
    "gemini": ("google", "default"),
    "bedrock-converse": ("aws", "default"),
}
"""For each shape, the library's reader of its usage: a provider, and the flavour of its API."""
_USAGE_HOLDERS = ("message", "response", "metadata")


class Usage(NamedTuple):
    input: int
    """With the tokens that were read from the provider's cache, or written to it."""
    output: int
    shape: str = ""
    host: str = ""
    reported: bytes = b""
    """The provider's own account, as JSON. It also tells of the cache, of searches and of the service tier."""


class Spending(NamedTuple):
    tokens: int
    cost: float | None
    """None if a call has no known price, or its reply did not say how many tokens it took."""


@functools.lru_cache(4096)
def price(model: str, usage: Usage, day: int | None = None) -> float | None:
    """`day` counts from 1970; without one the price is today's. None for a model that the table lacks."""
    with warnings.catch_warnings(action="ignore"):
        if (listed := _listed(model, usage.host)) is None:
            return None
        reported = orjson.loads(usage.reported or b"{}")
        tier = reported.get("service_tier") or reported.get("usage", {}).get("service_tier")
        moment = None if day is None else datetime.fromtimestamp(day * 86400 + 43200, UTC)
        for counts in _readings(listed.provider.id, usage, reported):
            with contextlib.suppress(LookupError, ValueError):
                context = {"service_tier": tier} if isinstance(tier, str) else None
                found = listed.model.calc_price(
                    counts, listed.provider, genai_request_timestamp=moment, price_context=context
                )
                return float(found.total_price)
    return None


@functools.lru_cache(256)
def _listed(model: str, host: str) -> "PriceCalculation | None":
    """The table's entry: the provider's at that host, or else the one that the name suggests."""
    import genai_prices

    # Routers put the provider before the name, as in `openai/gpt-4o`, and only Bedrock has names like its own.
    provider, _, name = model.rpartition("/")
    places: list[tuple[str, dict[str, Any]]] = [(model, {"provider_api_url": f"https://{host}/"}), (model, {})]
    places += [(name, {"provider_id": provider}), (name, {})] if provider else []
    for reference, place in (*places, (name, {"provider_id": "aws"})):
        with contextlib.suppress(LookupError, ValueError):
            found: PriceCalculation = genai_prices.calc_price(genai_prices.Usage(), reference, **place)
            return found
    return None


def _readings(provider: str, usage: Usage, reported: Json) -> Iterator["LibraryUsage"]:
    """The library's own readings of the usage, the most specific first, and then our two counts."""
    import genai_prices

    if reported and (reader := _READERS.get(usage.shape)):
        flavour = reader[0] if reader[1] == "default" else reader[1]
        for provider_id, api_flavor in ((provider, flavour), reader):
            with contextlib.suppress(LookupError, ValueError):
                counts = genai_prices.extract_usage(reported, provider_id=provider_id, api_flavor=api_flavor).usage
                if counts.reported_value("output_tokens") >= usage.output:  # Some count thinking only in the total.
                    yield counts
    yield genai_prices.Usage(input_tokens=usage.input, output_tokens=usage.output)


def usage_in(about: About | None, tokens: Sequence[int], response: Tree) -> Usage:
    shape, reported = wire.shape_of(about), dict[str, Any]()
    with contextlib.suppress(RunopsyError, *MALFORMED):
        documents = shape.documents(response) if wire.is_stored_response(response) else []
        # A stream tells the usage in pieces, and Gemini's may be one array.
        for piece in (it for document in documents for it in (document if isinstance(document, list) else [document])):
            for holder in (piece, *(piece[key] for key in _USAGE_HOLDERS if isinstance(piece.get(key), dict))):
                for key in ("usage", "usageMetadata"):
                    if counts := {name: it for name, it in (holder.get(key) or {}).items() if it is not None}:
                        reported[key] = reported.get(key, {}) | counts
                if tier := holder.get("service_tier"):
                    reported["service_tier"] = tier
    return Usage(tokens[0], tokens[1], shape.name, wire.provider_of(about), orjson.dumps(reported))


def total_cost(costs: Iterable[float | None]) -> float | None:
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return round(total, 10)


def cost_of(steps: Iterable[Step], *, model: str | None = None, day: int | None = None) -> float | None:
    """What the model calls among `steps` cost, or would cost with another `model`."""
    answered = (step for step in steps if step.kind == "model" and (step.status == "ok" or step.tokens))
    return total_cost(_step_cost(step, model or step.name, day) for step in answered)


def _step_cost(step: Step, model: str, day: int | None) -> float | None:
    if tokens := step.facts.get("tokens"):
        return price(model, usage_in(step.about, tokens, step.result_tree), day)
    response = step.result_tree
    return 0.0 if wire.is_stored_response(response) and response["status"] >= 400 else None


def spending(run: Trace) -> Spending:
    """What a run itself spent: a step that a fork reused cost nothing."""
    made = [step for step in run.steps if step.kind == "model" and step.source != "reused"]
    made = [step for step in made if not step.facts.get("given")]
    return Spending(sum(step.tokens for step in made), cost_of(made, day=int(run.header.started // 86400)))


def with_cost_ceiling(spec: "ReplaySpec", run: Trace, ceiling: float | None, more: Iterable[str] = ()) -> "ReplaySpec":
    """The spec gets the prices of the run's models, and of `more`, by which a call is estimated before it is made."""
    if ceiling is None:
        return spec
    if isinstance(ceiling, bool) or not isinstance(ceiling, int | float) or not 0 < ceiling < 1e9:
        raise RunopsyError(f"The ceiling of cost is an amount of US dollars above 0, not {ceiling!r}.")
    changed = [change["value"] for change in spec.changes if change["kind"] == "model"]
    prices = {}
    for model in {*(step.name for step in run.steps if step.kind == "model"), *changed, *more}:
        reading, writing = price(model, Usage(1000, 0)), price(model, Usage(0, 1000))
        if reading is None or writing is None:
            raise RunopsyError(f"No price is known for {model}, so --max-cost cannot be kept; use --max-tokens.")
        prices[model] = (reading / 1000, writing / 1000)
    return spec.with_rules(max_cost=float(ceiling), prices=prices)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "no price"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "under $0.0001"
