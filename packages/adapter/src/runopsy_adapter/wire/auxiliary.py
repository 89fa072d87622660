"""Model calls that hold no conversation: embeddings, token counts, reranking, plain completions."""

import re
from typing import Any

from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, at_api_root

_REQUIRED: dict[str, tuple[str, ...]] = {
    "/embeddings": ("input",),
    "/embed": ("model",),
    "/moderations": ("input",),
    "/count_tokens": ("model", "messages"),
    "/input_tokens": ("model",),
    "/rerank": ("query", "documents"),
    "/completions": ("model", "prompt"),
    ":countTokens": (),
    ":embedContent": (),
    ":batchEmbedContents": (),
}


class Auxiliary(Shape):
    name = "auxiliary"
    required = _REQUIRED

    def fits(self, path: str, body: RequestArgs) -> bool:
        return any(path.endswith(end) and all(key in body for key in keys) for end, keys in self.required.items())

    def is_certain(self, endpoint: str, args: RequestArgs) -> bool:
        if re.search(r":\w+$|/count[_-]tokens$|/input_tokens$", endpoint):
            return True
        names_model = "model" in args or endpoint.endswith("/moderations") or "/deployments/" in endpoint
        return names_model and at_api_root(endpoint, r"(/responses)?/\w+")

    def messages(self, args: RequestArgs) -> list[RequestArgs]:
        return []

    def with_model(self, args: RequestArgs, name: str) -> RequestArgs:
        return args  # A chat model's name would only break an embedding call.

    def read(self, documents: list[Any]) -> Reply:
        usage = documents[-1].get("usage") or {} if documents else {}
        return Reply(
            tokens_in=usage.get("prompt_tokens", usage.get("input_tokens")),
            tokens_out=usage.get("completion_tokens", usage.get("output_tokens")),
        )


class LaterAuxiliary(Auxiliary):
    """A shape of their own, since a recording without `Sight.more_providers` has them as bare requests."""

    name = "auxiliary-2"
    required = {
        "/responses/compact": ("model",),
        "/api/generate": ("model",),
        "/api/embeddings": ("model", "prompt"),
        "/api/show": ("model",),
        "/count-tokens": ("input",),
    }
