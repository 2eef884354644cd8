"""Convert SmolLM2's safetensors folder to a Q8_0 GGUF file.

conda-forge's llama.cpp package has no converter, so this covers the one model
that the tests use.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

Weights = NDArray[np.float32]
Json = dict[str, Any]

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def read_json(path: Path) -> Json:
    document: Json = json.loads(path.read_text(encoding="utf-8"))
    return document


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    heads = config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL
            for token in tokens
        ]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        read_json(folder / "tokenizer_config.json")["chat_template"]
    )


def widen_bfloat16(name: str, tensor: Json) -> Weights:
    if tensor["dtype"] != "BF16":
        raise SystemExit(f"{name} is {tensor['dtype']}; only BF16 can be converted")
    # NumPy has no bfloat16, which is the upper half of a float32.
    bits = np.frombuffer(tensor["data"], dtype="<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor["shape"])


def interleave_rotary_halves(weights: Weights, heads: int) -> Weights:
    """Transformers rotates row i with row i + half; llama.cpp rotates neighbours."""
    by_head = weights.reshape(heads, 2, -1, weights.shape[1])
    return by_head.transpose(0, 2, 1, 3).reshape(weights.shape)


def add_tensors(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    contents = (folder / "model.safetensors").read_bytes()
    tensors = dict(safetensors.deserialize(contents))  # type: ignore[no-untyped-call]
    for source_name in sorted(tensors):
        name = names.get_name(source_name, try_suffixes=(".weight",))
        if name is None:
            raise SystemExit(f"{source_name} is not a tensor of a Llama model")
        weights = widen_bfloat16(source_name, tensors[source_name])
        if name.endswith(".attn_q.weight"):
            weights = interleave_rotary_halves(weights, config["num_attention_heads"])
        elif name.endswith(".attn_k.weight"):
            weights = interleave_rotary_halves(weights, config["num_key_value_heads"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            packed = gguf.quantize(weights, QUANTIZATION)
            writer.add_tensor(name, packed, raw_dtype=QUANTIZATION)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the model as downloaded")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    args = parser.parse_args()

    config = read_json(args.folder / "config.json")
    writer = gguf.GGUFWriter(args.output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, args.folder, config)
    add_tensors(writer, args.folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
