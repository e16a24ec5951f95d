"""The `prepare_mimi` pair: audio files to shards. Loading the model is counted on both sides."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import Result, Side
from material import Bench, clips_in

from tiny_audio import hub
from tiny_audio.audio.decode import resample
from tiny_audio.audio.prosody import PITCH_METHODS, log_energy
from tiny_audio.data.shards import find_shards, read_rows, read_spec, write_shard
from tiny_audio.records import Frames


def mimi(bench: Bench) -> tuple[Side, list[Side]]:
    count, clips = clips_in(2 * bench.audio_s), bench.waveforms(2 * bench.audio_s)
    audio_s, ours_made = sum(wave.duration_s for _, wave in clips), {}

    def ours() -> Result:
        with tempfile.TemporaryDirectory() as folder:
            bench.prepare("mimi", Path(folder), f"limit={count}")
            ours_made["spec"] = spec = read_spec(files := find_shards(folder))
            ours_made["codes"] = {u.id: frames.codes for file in files for u, frames in read_rows(file, spec)}
        return Result(audio_s)

    @torch.no_grad()
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    def baseline() -> Result:
        model = transformers.MimiModel.from_pretrained(hub.fetch_model(bench.checkpoint("mimi"))).to(bench.device)
        rows = []
        for clip, _ in clips:
            wave = resample(clip.load(), 24_000)
            codes = model.encode(torch.from_numpy(wave.samples)[None, None].to(bench.device), num_quantizers=1)
            ids = codes.audio_codes[0].T.cpu().numpy()
            energy, f0 = (stream(wave, 1920, len(ids)) for stream in (log_energy, PITCH_METHODS["autocorrelation"]))
            rows.append((clip.utterance, Frames(ids, None, energy, f0)))
        with tempfile.TemporaryDirectory() as folder:
            write_shard(Path(folder) / "shard.parquet", rows, ours_made["spec"])
        equal = np.concatenate([frames.codes == ours_made["codes"][u.id] for u, frames in rows])
        return Result(audio_s, notes={"ids_equal": round(float(equal.mean()), 5)})

    return ours, [baseline]
