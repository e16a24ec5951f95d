"""CosyVoice2's speech tokenizer: ids at 25 Hz."""

from dataclasses import replace

import numpy as np

from tiny_audio.frontends.base import Encoder, model_name
from tiny_audio.frontends.graph import Graph
from tiny_audio.frontends.spectra import whisper_log_mel
from tiny_audio.hardware import pick_device
from tiny_audio.records import FrontendSpec

NUM_LEVELS, NUM_DIGITS = 3, 8


def s3_spec(model: str, speaker_model: str | None = None) -> FrontendSpec:
    """The front end of tokens that upstream's single-clip graph made, with or without CAM++ vectors."""
    spec = _describe(model_name(model), batch_graph=False)
    return replace(spec, speaker_model=model_name(speaker_model), speaker_dim=192) if speaker_model else spec


class S3(Encoder):
    longest_s = 30

    def __init__(self, device: str, model: str, batch_graph: bool) -> None:
        name = "speech_tokenizer_v2.batch.onnx" if batch_graph else "speech_tokenizer_v2.onnx"
        self.graph = Graph(model, name, pick_device(device), insist=device != "auto")
        self.batch_graph = batch_graph
        self.spec = _describe(model_name(model), batch_graph)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        mel = whisper_log_mel(samples, 128).numpy()
        num_mel_frames = mel.shape[2]
        ids = self.graph(mel, np.array([num_mel_frames], np.int32)).reshape(-1, 1).astype(np.int64)
        return ids[: num_mel_frames // 4] if self.batch_graph else ids

    @staticmethod
    def code_vectors(spec: FrontendSpec) -> np.ndarray:
        """Each id's FSQ digits, least significant first, as -1, 0 or 1."""
        digits = np.arange(NUM_LEVELS**NUM_DIGITS)[:, None] // NUM_LEVELS ** np.arange(NUM_DIGITS) % NUM_LEVELS
        return (digits[None] - 1).astype(np.float32)


def _describe(model: str, batch_graph: bool) -> FrontendSpec:
    return FrontendSpec("s3", {"model": model, "batch_graph": batch_graph}, 25.0, 1, NUM_LEVELS**NUM_DIGITS)
