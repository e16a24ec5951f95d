"""Other people's recognisers, for comparison: transformers' CTC and sequence-to-sequence speech models."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from tiny_audio.audio.decode import resample
from tiny_audio.errors import UserError
from tiny_audio.hub import WEIGHTS_ONLY
from tiny_audio.languages import canonical
from tiny_audio.records import Frames, Hypothesis, Waveform

BATCH_CLIPS = 16
# Over twice the fastest speech. Counted in characters, it is the same for scripts that take many tokens.
CHARACTERS_PER_S, SPARE_CHARACTERS = 50, 20
PROMPT_TOKENS = 4


class PretrainedRecognizer:
    export = None

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.is_ctc = type(config) in transformers.MODEL_FOR_CTC_MAPPING
            auto = transformers.AutoModelForCTC if self.is_ctc else transformers.AutoModelForSpeechSeq2Seq
            model, loading = auto.from_pretrained(folder, dtype=dtype, output_loading_info=True, **WEIGHTS_ONLY)
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        except (ValueError, ImportError, SafetensorError) as error:
            raise UserError(
                f"{folder} is no recogniser that loads here: {str(error).strip().splitlines()[0]}"
            ) from None
        if any("lm_head" in key for key in loading["missing_keys"]):
            raise UserError(f"{folder} is an encoder without a trained output layer. Use a fine-tuned checkpoint.")
        self.model = model.to(device).eval()
        self.extractor = self.processor.feature_extractor

    @torch.inference_mode()
    def recognize(
        self, clips: Sequence[Waveform | Frames], languages: Sequence[str | None], word_times: bool
    ) -> list[Hypothesis]:
        waveforms = [resample(clip, self.extractor.sampling_rate) for clip in clips if isinstance(clip, Waveform)]
        if self.is_ctc:
            # One at a time: wav2vec2-base normalises over time, so padding would change its text.
            logits = (self.model(**self._inputs([waveform])).logits for waveform in waveforms)
            return [Hypothesis(self.processor.batch_decode(scores.argmax(-1))[0]) for scores in logits]
        known = getattr(self.model.generation_config, "lang_to_id", None) or {}
        tokens = [token if (token := f"<|{canonical(code)}|>") in known else "" for code in languages]
        order = sorted(range(len(clips)), key=lambda index: (tokens[index], waveforms[index].duration_s))
        found: dict[int, Hypothesis] = {}
        for token, group in groupby(order, tokens.__getitem__):
            alike = list(group)
            for start in range(0, len(alike), BATCH_CLIPS):
                batch = alike[start : start + BATCH_CLIPS]
                found.update(zip(batch, self._generate([waveforms[index] for index in batch], token), strict=True))
        return [found[index] for index in range(len(clips))]

    def _generate(self, waveforms: list[Waveform], language_token: str) -> list[Hypothesis]:
        bounds = [SPARE_CHARACTERS + CHARACTERS_PER_S * waveform.duration_s for waveform in waveforms]

        def texts(ids: torch.Tensor) -> list[str]:
            return self.processor.batch_decode(ids, skip_special_tokens=True)

        def past_bound(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([len(text) > bound for text, bound in zip(texts(ids), bounds, strict=True)]).to(
                ids.device
            )

        most_tokens = getattr(self.model.config, "max_target_positions", 1024) - PROMPT_TOKENS
        ids = self.model.generate(
            **self._inputs(waveforms),
            **({"language": language_token, "task": "transcribe"} if language_token else {}),
            max_new_tokens=most_tokens,
            do_sample=False,
            num_beams=1,
            stopping_criteria=transformers.StoppingCriteriaList([past_bound]),
        )
        runaway = past_bound(ids) | ((ids != self.model.generation_config.pad_token_id).sum(dim=1) >= most_tokens)
        return [Hypothesis(text.strip(), runaway=cut) for text, cut in zip(texts(ids), runaway.tolist(), strict=True)]

    def _inputs(self, waveforms: list[Waveform]) -> dict[str, torch.Tensor]:
        window_s = getattr(self.extractor, "chunk_length", None)
        if window_s and max(waveform.duration_s for waveform in waveforms) > window_s:
            raise UserError(f"This model hears {window_s} s at a time. Lower chunking.max_s or the lead-in.")
        inputs = self.extractor(
            [waveform.samples for waveform in waveforms],
            sampling_rate=self.extractor.sampling_rate,
            padding="max_length" if window_s else "longest",
            return_tensors="pt",
        )
        return inputs.to(device=self.model.device, dtype=self.model.dtype)
