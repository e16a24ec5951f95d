"""Miniature front ends of the real classes, with random weights. Each returns `build_frontend`'s keyword arguments."""

from pathlib import Path

import numpy as np
import torch

from tiny_audio.records import Waveform

SIZES = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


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


def mini_wav2vec2(folder, architecture="Wav2Vec2"):
    import transformers

    torch.manual_seed(0)
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{architecture}Config")(conv_dim=[4] * 7, **positions, **SIZES)
    getattr(transformers, f"{architecture}ForCTC")(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return {"kind": "wav2vec2", "model": str(folder)}


def mini_glm_asr(folder):
    from transformers import GlmAsrConfig, GlmAsrForConditionalGeneration

    torch.manual_seed(0)
    config = GlmAsrConfig(audio_config=dict(SIZES), text_config={**SIZES, "num_key_value_heads": 2})
    GlmAsrForConditionalGeneration(config).save_pretrained(folder)
    return {"kind": "glm_asr", "model": str(folder)}


def mini_granite(folder):
    from transformers import GraniteSpeechConfig, GraniteSpeechForConditionalGeneration

    torch.manual_seed(0)
    config = GraniteSpeechConfig(
        encoder_config={"num_layers": 2, "hidden_dim": 16, "num_heads": 2, "context_size": 20},
        projector_config={**SIZES, "encoder_hidden_size": 16},
        text_config=dict(SIZES),
        has_lora_adapter=False,
    )
    GraniteSpeechForConditionalGeneration(config).save_pretrained(folder)
    return {"kind": "granite", "model": str(folder)}


def mini_granite5(folder):
    from transformers import GraniteSpeech5CTCConfig, GraniteSpeech5ForCTC

    torch.manual_seed(0)
    config = GraniteSpeech5CTCConfig(vocab_size=8, encoder_config={**SIZES, "vocab_size": 8, "context_size": 16})
    GraniteSpeech5ForCTC(config).save_pretrained(folder)
    return {"kind": "granite5", "model": str(folder)}


def mini_s3(folder):
    """CosyVoice2's three graphs in name and interface: a strided convolution with FSQ, and a pooled projection."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name, batch in [("speech_tokenizer_v2.onnx", "1"), ("speech_tokenizer_v2.batch.onnx", "B")]:
        graph = f"""(float[{batch}, 128, T] feats, int32[{batch}] feats_length) => (int32[{batch}, N] indices) {{
            axis = Constant<value_ints = [2]>()
            start = Constant<value_ints = [0]>()
            end = Cast<to = 7>(feats_length)
            valid = Slice(feats, start, end, axis)
            hidden = Conv<strides = [4], pads = [3, 3]>(valid, kernel)
            bounded = Tanh(hidden)
            digits = Round(bounded)
            ids = Conv(digits, powers, offset)
            channel = Constant<value_ints = [1]>()
            flat = Squeeze(ids, channel)
            indices = Cast<to = 6>(flat)
        }}"""
        kernel = rng.normal(0, 0.15, (8, 128, 7))
        _save_graph(folder / name, graph, kernel=kernel, powers=3 ** np.arange(8).reshape(1, 8, 1), offset=[3280])
    graph = """(float[B, T, 80] input) => (float[B, 192] output) {
        hidden = MatMul(input, weight)
        active = Relu(hidden)
        output = ReduceMean<axes = [1], keepdims = 0>(active)
    }"""
    _save_graph(folder / "campplus.onnx", graph, weight=rng.normal(0, 0.1, (80, 192)))
    return {"kind": "s3", "model": str(folder), "batch_graph": False, "speaker_model": str(folder)}


def _save_graph(path, graph, **weights):
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> mini {graph}')
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
    onnx.save(model, path)


def chirp(duration_s, rate=16_000, seed=0):
    """A gliding tone in a little noise: every frame differs from the last."""
    rng, time = np.random.default_rng(seed), np.arange(round(duration_s * rate)) / rate
    tone = np.sin(2 * np.pi * (rng.uniform(100, 200) * time + 20 * time**2)) * (1.2 + np.sin(9 * time))
    return Waveform((0.2 * tone + 0.02 * rng.normal(size=len(time))).astype(np.float32), rate)
