"""Model calls that hold no conversation: embeddings, token counts, reranking, plain completions."""

from typing import Any

from runopsy_adapter.wire.shape import Args, Reply, Shape

_REQUIRED = {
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

    def fits(self, path: str, body: Args) -> bool:
        return any(path.endswith(end) and all(key in body for key in keys) for end, keys in _REQUIRED.items())

    def messages(self, args: Args) -> list[Args]:
        return []

    def with_model(self, args: Args, name: str) -> Args:
        return args  # A chat model's name would only break an embedding call.

    def read(self, documents: list[Any]) -> Reply:
        usage = documents[-1].get("usage") or {} if documents else {}
        return Reply(tokens_in=usage.get("prompt_tokens"), tokens_out=usage.get("completion_tokens"))
