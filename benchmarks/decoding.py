"""The decoding pairs, with a trained export on whisper-base frames."""

from functools import partial
from typing import Any

import torch
import transformers
from harness import Result, Side, now
from material import Bench
from torch.nn.utils.rnn import pad_sequence
from training import Stock, StockWhisper, autocast

import tiny_audio
from tiny_audio.hardware import pick_dtype
from tiny_audio.inference.greedy import greedy
from tiny_audio.scoring.counts import word_error_rate

SINGLE_S = 200.0  # One clip at a time, stock decoding is hardly faster on a GPU.


def single(bench: Bench) -> tuple[Side, list[Side]]:
    """Files to text, one call for each. Loading the models is left out on both sides."""
    clips = bench.waveforms(min(bench.audio_s, SINGLE_S))
    references = [clip.utterance.text for clip, _ in clips]
    audio_s = sum(wave.duration_s for _, wave in clips)

    def transcribe(**decoding: Any) -> tuple[float, float]:
        transcriber = tiny_audio.load(bench.model(), bench.device.type, **decoding)
        transcriber.transcribe(clips[0][1])
        start = now()
        texts = [transcriber.transcribe(clip.load()).text for clip, _ in clips]
        return now() - start, round(word_error_rate(references, texts), 2)

    default_s, default_wer = transcribe()

    def ours() -> Result:
        seconds, wer = transcribe(mode="greedy")
        return Result(
            audio_s, seconds, {"wer": wer, "default": round(audio_s / default_s, 2), "default_wer": default_wer}
        )

    @torch.no_grad()
    def baseline() -> Result:
        model = Stock(bench.checkpoint("smollm2"), 512, 4).to(bench.device, pick_dtype(bench.device)).eval()
        hear = StockWhisper(bench.checkpoint("whisper"), bench.device)
        start = now()
        for (clip, _), reference in zip(clips, references, strict=True):
            tokens = len(model.target(reference))
            with autocast(bench.device):
                prompt = model.prompt(hear([clip.load().samples])[0])[None]
                model.lm.generate(inputs_embeds=prompt, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False)
        return Result(audio_s, now() - start)

    return ours, [baseline]


@torch.no_grad()
def batched(bench: Bench) -> tuple[Side, list[Side]]:
    """The decoder alone, in fp32, from the same projected clips."""
    recognizer = tiny_audio.load(bench.model(), bench.device.type, "fp32").recognizer
    waves = sorted((wave for _, wave in bench.waveforms(4 * bench.audio_s)), key=lambda wave: -wave.duration_s)
    model, durations_s = recognizer.export.model, [wave.duration_s for wave in waves]
    audio, prompt, embed = (
        model.projector(model.encode(recognizer.frontend.encode(waves))),
        model.prompt,
        model.decoder.embed,
    )
    stepper = recognizer.decoder.stepper
    texts = greedy(model, stepper, audio, durations_s)[0]
    lm = transformers.AutoModelForCausalLM.from_pretrained(model.decoder.lm.name_or_path, dtype=torch.float32)
    opening, closing, anchors = (
        embed(torch.tensor(ids, device=bench.device)) for ids in (prompt.opening, prompt.closing, audio.anchors)
    )
    prompts = [
        torch.cat([opening, own, closing]) for own in (audio.positions * model.scale + anchors).split([*audio.lengths])
    ]

    @torch.no_grad()
    def ours() -> Result:
        greedy(model, stepper, audio, durations_s)
        return Result(sum(durations_s))

    def baseline(size: int) -> Result:
        found = []
        for first in range(0, len(prompts), size):
            rows = prompts[first : first + size]
            inputs, mask = (
                pad_sequence(r, True, padding_side="left") for r in (rows, [r.new_ones(len(r)) for r in rows])
            )
            ids = lm.generate(inputs_embeds=inputs, attention_mask=mask.long(), max_new_tokens=256, do_sample=False)
            found += [
                " ".join(text.split()) for text in model.decoder.tokenizer.batch_decode(ids, skip_special_tokens=True)
            ]
        return Result(sum(durations_s), notes={"batch": size, "same_text": found == texts})

    lm.to(bench.device)
    return ours, [partial(baseline, size) for size in ((64, 256) if bench.device.type == "cuda" else (12, 25, 50))]
