"""What model calls cost, in US dollars, by the table that the `genai-prices` library ships. Nothing is fetched."""

import contextlib
import functools
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import MALFORMED
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step, Trace
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:
    from runopsy_replay.routing.spec import ReplaySpec

_CACHE_READS = ("cache_read_input_tokens", "cached_tokens", "cachedContentTokenCount", "cacheReadInputTokens")
_CACHE_WRITES = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_USAGE_HOLDERS = ("usage", "usageMetadata", "message", "response", "prompt_tokens_details", "input_tokens_details")


class Usage(NamedTuple):
    input: int
    """With the tokens that were read from the provider's cache, or written to it."""
    output: int
    cache_read: int = 0
    cache_write: int = 0


class Spending(NamedTuple):
    tokens: int
    cost: float | None
    """None if a call has no known price, or its reply did not say how many tokens it took."""


@functools.lru_cache(4096)
def price(model: str, usage: Usage, day: int | None = None) -> float | None:
    """`day` counts from 1970; without one the price is today's. None for a model that the table lacks."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    moment = None if day is None else datetime.fromtimestamp(day * 86400 + 43200, UTC)
    provider, _, name = model.rpartition("/")
    # Routers put the provider before the name, as in `openai/gpt-4o`.
    for reference, provider_id in ((model, None), (name, provider), (name, None))[: 3 if provider else 1]:
        with contextlib.suppress(LookupError, ValueError), warnings.catch_warnings(action="ignore"):
            found = genai_prices.calc_price(counts, reference, provider_id=provider_id, genai_request_timestamp=moment)
            return float(found.total_price)
    return None


def usage_of(step: Step) -> Usage | None:
    if not (tokens := step.facts.get("tokens")):
        return None
    documents: Tree = []
    if wire.is_stored_response(response := step.result_tree):
        with contextlib.suppress(RunopsyError, *MALFORMED):
            documents = wire.shape_of(step.about).documents(response)
    return Usage(tokens[0], tokens[1], _largest(documents, _CACHE_READS), _largest(documents, _CACHE_WRITES))


def _largest(tree: Tree, keys: tuple[str, ...]) -> int:
    """A stream may repeat a count as it grows."""
    if isinstance(tree, list):
        return max((_largest(item, keys) for item in tree), default=0)
    if not isinstance(tree, dict):
        return 0
    own = [tree[key] for key in keys if isinstance(tree.get(key), int)]
    return max([0, *own, *(_largest(tree[key], keys) for key in _USAGE_HOLDERS if key in tree)])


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
    if usage := usage_of(step):
        return price(model, usage, day)
    response = step.result_tree
    return 0.0 if wire.is_stored_response(response) and response["status"] >= 400 else None


def spending(run: Trace) -> Spending:
    """What a run itself spent: a step that a fork reused cost nothing."""
    made = [step for step in run.steps if step.kind == "model" and step.source != "reused"]
    made = [step for step in made if not step.facts.get("given")]
    return Spending(sum(step.tokens for step in made), cost_of(made, day=int(run.header.started // 86400)))


def with_cost_ceiling(spec: "ReplaySpec", run: Trace, ceiling: float | None, more: Iterable[str] = ()) -> "ReplaySpec":
    """A fork reads no price table, so the spec gets the prices of the run's models, and of `more`."""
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
