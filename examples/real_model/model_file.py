"""Makes a file that llama.cpp can serve from a SmolLM2 model's own weights, once.

    python examples/real_model/model_file.py [HuggingFaceTB/SmolLM2-360M-Instruct]

llama.cpp's converter is not part of its conda-forge package, so this writes the few fields that a Llama model needs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (It teaches numpy the weights' type, bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "runopsy-real-model"


def read(model, name):
    return json.loads(Path(hf_hub_download(model, name)).read_text(encoding="utf-8"))


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, model):
    tokenizer = read(model, "tokenizer.json")
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens])
    writer.add_add_bos_token(False)
    downloads = Path(hf_hub_download(model, "tokenizer_config.json")).parent
    gguf.SpecialVocab(downloads, load_merges=True).add_to_gguf(writer)


def add_weights(writer, model, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        for name in weights.keys():  # noqa: SIM118  (It is no dict.)
            tensor = weights.get_tensor(name)
            if count := heads.get(name.split(".")[-2]):
                # The two libraries pair the rotary dimensions of a head in different orders.
                tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            kind = np.float32 if tensor.ndim == 1 else np.float16
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.astype(kind))


def model_file(model=MODEL):
    """The path of the model at 8 bits a weight."""
    path = CACHE / f"{model.rpartition('/')[2]}-Q8_0.gguf"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    config, whole, partial = read(model, "config.json"), path.with_suffix(".f16"), path.with_suffix(".partial")
    writer = gguf.GGUFWriter(whole, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, model)
    add_weights(writer, model, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    subprocess.run(["llama-quantize", whole, partial, "Q8_0"], check=True, capture_output=True)
    whole.unlink()
    return partial.rename(path)


if __name__ == "__main__":
    print(model_file(*sys.argv[1:]))
