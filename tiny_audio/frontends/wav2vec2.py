"""wav2vec2 and its relatives, which take the waveform itself."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from transformers import AutoModel, Wav2Vec2FeatureExtractor

from tiny_audio.frontends.continuous import ContinuousEncoder
from tiny_audio.frontends.pretrained import load_config, load_weights

FAMILY = ("wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


class Wav2Vec2(ContinuousEncoder):
    kind = "wav2vec2"

    def load(self, folder: Path) -> Any:
        config = load_config(folder, *FAMILY)
        config.add_adapter = False  # It only shortens the frames for a text decoder, which is the projector's job.
        self.extractor = Wav2Vec2FeatureExtractor.from_pretrained(folder)
        self.sample_rate, self.hop = self.extractor.sampling_rate, math.prod(config.conv_stride)
        return load_weights(AutoModel, folder, config, dtype=self.dtype)

    def inputs(self, samples: np.ndarray) -> Tensor:
        return self.extractor(samples, sampling_rate=self.sample_rate, return_tensors="pt").input_values
