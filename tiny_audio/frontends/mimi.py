"""Kyutai's Mimi codec: ids at 12.5 Hz."""

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from tiny_audio import replay
from tiny_audio.audio.prosody import stretch
from tiny_audio.errors import UserError
from tiny_audio.frontends.base import Encoder, model_name
from tiny_audio.frontends.pretrained import checkpoint, load_config, load_weights
from tiny_audio.frontends.seanet import Seanet
from tiny_audio.frozen import pack_layers
from tiny_audio.hardware import pick_device
from tiny_audio.records import FrontendSpec, Waveform

# What `Seanet` takes for granted.
ARCHITECTURE = {
    "upsampling_ratios": [8, 6, 5, 4],
    "kernel_size": 7,
    "residual_kernel_size": 3,
    "num_residual_layers": 1,
    "use_causal_conv": True,
    "use_conv_shortcut": False,
    "pad_mode": "constant",
}
HOP = 1920
# On a GPU, clips are padded to a multiple of this many samples, so that a few recorded passes serve them all.
ROUND_SAMPLES = 16 * HOP


class Mimi(Encoder):
    """Always in fp32: bf16 changes about 2% of the ids."""

    sample_rate = 24_000

    def __init__(self, device: str, model: str, resampler: str, num_codebooks: int) -> None:
        from transformers import MimiModel

        if resampler not in ("soxr", "linear"):
            raise UserError(f"Unknown resampler {resampler!r}. Use soxr, or linear to match the ThinkSpark shards.")
        self.device, self.resampler = pick_device(device), resampler
        with checkpoint(model, "mimi") as folder:
            config = load_config(folder, "mimi")
            config.decoder_config = None
            codec = load_weights(MimiModel, folder, config, dtype=torch.float32).to(self.device)
        if changed := [key for key, value in ARCHITECTURE.items() if getattr(config, key) != value]:
            raise UserError(f"{model} differs from kyutai/mimi in {', '.join(changed)}. Use a Mimi of that shape.")
        if num_codebooks not in range(1, config.num_quantizers + 1):
            raise UserError(f"num_codebooks={num_codebooks} is not possible. Use 1 to {config.num_quantizers}.")
        self.seanet = Seanet(codec.encoder.encoder_seanet)
        self.transformer, self.downsample = codec.encoder.encoder_transformer, codec.encoder.downsample.conv
        self.quantizer, self.replays = codec.quantizer, replay.Replays()
        # With AVX2, MKL is as fast at these shapes, and does not compile and keep a kernel for each length.
        if torch.backends.cpu.get_cpu_capability() != "AVX2":
            pack_layers(self.seanet)
            pack_layers(self.transformer)
        settings = {"model": model_name(model), "resampler": resampler, "num_codebooks": num_codebooks}
        self.spec = FrontendSpec("mimi", settings, config.frame_rate, num_codebooks, config.codebook_size)

    def resample(self, waveform: Waveform) -> Waveform:
        if self.resampler == "soxr":
            return super().resample(waveform)
        length = round(len(waveform.samples) * self.sample_rate / waveform.sample_rate)
        return Waveform(stretch(waveform.samples, length), self.sample_rate)

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        inputs = [samples]
        if replay.can_record(self.device):
            inputs = [np.pad(samples, (0, -len(samples) % ROUND_SAMPLES)), np.array(len(samples))]
        codes = self.replays(self._codes, *(torch.from_numpy(array).to(self.device) for array in inputs))
        return codes[: -(-len(samples) // HOP)].cpu().numpy()

    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # TF32 would move ids.
    def _codes(self, samples: Tensor, length: Tensor | None = None) -> Tensor:
        """[T, num_codebooks]. Samples past `length` are padding, which changes no frame of the clip."""
        hidden = self.transformer(self.seanet(samples, length)[None], use_cache=False).last_hidden_state
        # The last convolution halves the rate, and repeats the frames at both ends.
        places = torch.arange(-2, hidden.shape[1] + hidden.shape[1] % 2, device=self.device).clamp(min=0)
        places = places.clamp(max=((len(samples) if length is None else length) - 1) // (HOP // 2))
        codes = self.quantizer.encode(self.downsample(hidden[:, places].mT), self.spec.num_codebooks)
        return codes[:, 0].T.contiguous()

    @staticmethod
    def code_vectors(spec: FrontendSpec) -> np.ndarray:
        books = [("semantic", 0), *(("acoustic", index) for index in range(spec.num_codebooks - 1))]
        names = [f"quantizer.{part}_residual_vector_quantizer.layers.{index}.codebook" for part, index in books]
        with (
            checkpoint(spec.settings["model"], "mimi") as folder,
            safe_open(folder / "model.safetensors", "pt") as weights,
        ):
            sums = torch.stack([weights.get_tensor(f"{name}.embed_sum") for name in names])
            usage = torch.stack([weights.get_tensor(f"{name}.cluster_usage") for name in names])
        return (sums.float() / usage.float().clamp(min=1e-5)[..., None]).numpy()
