"""CosyVoice2's CAM++: one speaker vector for a clip."""

import numpy as np
import torch

from tiny_audio.audio.decode import resample
from tiny_audio.frontends.graph import Graph
from tiny_audio.frontends.spectra import RATE, kaldi_fbank
from tiny_audio.records import Waveform


class CamPlusPlus:
    """On the CPU, as upstream runs it. The vector is not normalised."""

    def __init__(self, model: str) -> None:
        self.graph = Graph(model, "campplus.onnx", torch.device("cpu"))
        # The graph may declare its output's width as a symbol, so it is measured.
        self.width = len(self(Waveform(np.zeros(RATE, np.float32), RATE)))

    def __call__(self, waveform: Waveform) -> np.ndarray:
        fbank = kaldi_fbank(resample(waveform, RATE).samples)
        return self.graph((fbank - fbank.mean(0))[None].numpy())[0].astype(np.float32)
