"""The tokens around a clip's audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiny_audio.errors import UserError

# Stand-ins that no chat template alters. The template is cut at them, and ids go in between.
AUDIO, ANSWER = "\ue000", "\ue001"


@dataclass(frozen=True)
class Prompt:
    """A prompt as ids. Exports store it, so a template that changes, or prints the date, cannot alter it."""

    opening: Sequence[int]
    placeholder: int
    closing: Sequence[int]
    stops: Sequence[int]
    """Tokens that end a transcript. Training teaches the first."""

    def ids(self, num_positions: int) -> list[int]:
        return [*self.opening, *[self.placeholder] * num_positions, *self.closing]


def build_prompt(tokenizer: Any, decoder: Any, instruction: str) -> Prompt:
    """One user turn of placeholders, a space and `instruction`; with no chat template, a fixed plain layout."""
    turn = [{"role": "user", "content": f"{AUDIO} {instruction}"}]
    if tokenizer.chat_template:
        options = {"tokenize": False, "enable_thinking": False}
        text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, **options)
        answered = tokenizer.apply_chat_template([*turn, {"role": "assistant", "content": ANSWER}], **options)
        ending = answered.partition(ANSWER)[2].strip()
    else:
        text, ending = f"{tokenizer.bos_token or ''}Speech:{turn[0]['content']}:", ""
    opening, closing, end = (tokenizer.encode(part, add_special_tokens=False) for part in (*text.split(AUDIO), ending))
    configured = decoder.generation_config.eos_token_id
    stops = [*end[:1], tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
    if not (stops := [token for token in dict.fromkeys(stops) if token is not None]):
        raise UserError("The decoder has no end-of-text token, so a transcript could never end. Choose another.")
    # An id past both tables can come from no text. It is never looked up, so the embeddings need not grow.
    added = max(len(tokenizer), decoder.get_input_embeddings().num_embeddings)
    return Prompt(opening, tokenizer.get_added_vocab().get("<|audio|>", added), closing, stops)
