"""What the GenAI conventions call a model step's provider and operation."""

from urllib.parse import SplitResult, urlsplit

from runopsy_core.run.model import Step

CONVERSATIONS = ("chat", "generate_content")
_OPERATIONS = {
    "embeddings": ("/embeddings", "/embed", ":embedContent", ":batchEmbedContents"),
    "count_tokens": ("/count_tokens", "/input_tokens", ":countTokens"),
    "moderation": ("/moderations",),
    "rerank": ("/rerank",),
    "generate_content": (":generateContent", ":streamGenerateContent"),
    "chat": ("/chat/completions",),
    "text_completion": ("/completions",),
}
_BY_HOST = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    ".openai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    ".ai.azure.com": "azure.ai.inference",
    ".amazonaws.com": "aws.bedrock",
    "api.cohere.com": "cohere",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}
_BY_PROTOCOL = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "ollama": "ollama",
}
_BY_MODEL = {"claude": "anthropic", "gemini": "gcp.gemini", "gpt": "openai", "text-embedding": "openai"}


def address(step: Step) -> SplitResult:
    """Empty for an imported step."""
    url = step.args_tree.get("url") if isinstance(step.args_tree, dict) else None
    try:
        return urlsplit(url if isinstance(url, str) else "")
    except ValueError:  # A placeholder in it reads as an IPv6 address.
        return urlsplit(str(url).replace("[", "").replace("]", ""))


def operation(step: Step) -> str:
    path = address(step).path
    return next((name for name, endings in _OPERATIONS.items() if path.endswith(endings)), "chat")


def provider(step: Step) -> str:
    """Behind a gateway, this is the provider whose API was spoken, as the conventions allow."""
    url, protocol = address(step), step.facts.get("shape", "").partition("-")[0]
    names = [name for host, name in _BY_HOST.items() if (url.hostname or "").endswith(host)]
    names += [_BY_PROTOCOL[protocol]] if protocol in _BY_PROTOCOL else []
    names += [name for word, name in _BY_MODEL.items() if word in step.name.lower()]
    names += ["openai"] if url.path.endswith(("/embeddings", "/moderations", "/completions")) else []
    return names[0] if names else "unknown"
