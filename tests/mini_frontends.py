"""Miniature front ends of the real classes, with random weights. Each returns `build_frontend`'s keyword arguments."""

import torch


def mini_mimi(folder):
    from transformers import MimiConfig, MimiModel

    torch.manual_seed(0)
    config = MimiConfig(
        hidden_size=32,
        num_filters=4,
        num_hidden_layers=1,
        intermediate_size=32,
        num_attention_heads=2,
        num_key_value_heads=2,
        upsample_groups=32,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        num_quantizers=4,
    )
    model = MimiModel(config)
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_()
        elif name.endswith("cluster_usage"):
            buffer.uniform_(0.5, 2)
    model.save_pretrained(folder)
    streams = {"energy": True, "pitch": "autocorrelation"}
    return {"kind": "mimi", "model": str(folder), "resampler": "soxr", "num_codebooks": 1, **streams}


def mini_whisper(folder):
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    halves = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    config = WhisperConfig(d_model=16, init_std=0.2, **halves)
    WhisperForConditionalGeneration(config).save_pretrained(folder)
    return {"kind": "whisper", "model": str(folder)}
