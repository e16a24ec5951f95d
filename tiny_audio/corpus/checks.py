"""Which clips are fit to train on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tiny_audio.corpus.clips import Clip
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, FrontendSpec, Utterance, Waveform


@dataclass(frozen=True)
class Checks:
    min_duration_s: float
    max_duration_s: float
    keep_empty_text: bool

    def __call__(self, clip: Clip) -> Clip:
        """`clip`, made to raise when it is heard unless it is fit. It is never cut to fit: its transcript is whole."""
        return replace(clip, stream=partial(self._stream, clip), tokens=clip.tokens and partial(self._tokens, clip))

    def _stream(self, clip: Clip) -> Iterator[Waveform]:
        count, duration_s = 0, 0.0
        for block in clip.stream():
            count += len(block.samples)
            duration_s = count / block.sample_rate
            if duration_s > self.max_duration_s:
                break
            yield block
        self._require_fit(clip.utterance, duration_s)

    def _tokens(self, clip: Clip) -> Frames:
        assert clip.tokens
        frames = clip.tokens()
        self._require_fit(clip.utterance, clip.utterance.duration_s or 0)
        return frames

    def _require_fit(self, utterance: Utterance, duration_s: float) -> None:
        if duration_s > self.max_duration_s:
            raise UserError(f"Too long: over max_duration_s={self.max_duration_s}. Split it, with its transcript.")
        if duration_s == 0:
            raise UserError("Empty: there are no samples.")
        if duration_s < self.min_duration_s:
            raise UserError(f"Too short: {duration_s:.3f} s is under min_duration_s={self.min_duration_s}.")
        # Manifests round their durations, and encoders add or drop a little at the ends.
        if duration_s < 0.9 * (utterance.duration_s or 0) - 0.5:
            raise UserError(
                f"Cut short: {duration_s:.2f} s of audio where the source lists {utterance.duration_s:.2f} s. "
                "Copy it again or, if the list is wrong, ignore it with +columns.duration=null."
            )
        if not utterance.text and not self.keep_empty_text:
            raise UserError("The transcript is empty. If the clip has no speech, set keep_empty_text=true.")
        try:
            "".join(map(str, vars(utterance).values())).encode()
        except UnicodeEncodeError:
            raise UserError("The id or text holds half of a character. Save it as UTF-8.") from None


def require_valid_tokens(frames: Frames, spec: FrontendSpec, duration_s: float) -> None:
    """Tokens made elsewhere may be out of step with their index."""
    assert frames.codes is not None
    if not len(frames) or abs(len(frames) / spec.frame_rate_hz - duration_s) > 0.5:
        raise UserError(f"{len(frames)} tokens at {spec.frame_rate_hz:g} Hz do not match {duration_s:.2f} s of audio.")
    if frames.codes.min() < 0 or frames.codes.max() >= spec.codebook_size:
        raise UserError(f"A token is outside the codebook's 0 to {spec.codebook_size - 1}.")
    vector = frames.speaker_vector
    if spec.speaker_dim and (vector is None or len(vector) != spec.speaker_dim or not np.isfinite(vector).all()):
        raise UserError(f"The speaker vector is not {spec.speaker_dim} finite numbers.")
