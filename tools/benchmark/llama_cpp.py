#!/usr/bin/env python3
"""Print the tokens a second of SmolLM2 in bf16 on this CPU, at batch 1: llama.cpp's, dspark's, and memory's limit.

It needs llama-bench on the PATH, and gguf and huggingface_hub from PyPI. It runs build/release/bin/dspark, or the
program that $DSPARK names.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import deserialize

from schedule import WAYS, decoding_rate, dspark

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPEATS = 9


def write_gguf(file: Path) -> int:
    """Returns the weights' bytes. The file is only for timing: it has no tokenizer, nor llama.cpp's RoPE order."""
    config = json.loads(Path(hf_hub_download(TARGET, "config.json")).read_text())
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = deserialize(Path(hf_hub_download(TARGET, "model.safetensors")).read_bytes())
    for name, tensor in tensors:
        bits = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        name = names.get_name(name, try_suffixes=[".weight"])
        if bits.ndim == 1:
            writer.add_tensor(name, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sum(len(tensor["data"]) for _, tensor in tensors)


def main() -> None:
    flags = ["--set=runtime.device=cpu", "--set=runtime.max_batch=1"]
    threads = len(os.sched_getaffinity(0))
    rates: dict[str, list[float]] = {name: [] for name in ["read rate", "llama.cpp", *WAYS]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weight_bytes = write_gguf(model := folder / "model.gguf")
        llama_bench = ["llama-bench", "-m", str(model), *f"-t {threads} -p 0 -n 128 -d 48 -r 1 -o json".split()]
        for _ in range(REPEATS):
            ceilings = dspark("bench", folder / "bench", {"bench.batch": [], "bench.prefill_tokens": 0}, flags)
            rates["read rate"].append(ceilings["read_gb_s"] * 1e9 / weight_bytes)
            rates["llama.cpp"].append((timed := json.loads(subprocess.check_output(llama_bench))[0])["avg_ts"])
            for way, settings in WAYS.items():
                rates[way].append(decoding_rate(dspark("generate", folder / way, settings, flags)))
    print(f"{threads} cores of {timed['cpu_info']}")
    for name, values in rates.items():
        print(f"{name:12}{median(values):8.1f}")


if __name__ == "__main__":
    main()
