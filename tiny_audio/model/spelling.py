"""The link between the CTC head's characters and the decoder's tokens."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tiny_audio.languages import strip_tags

BLANK, SPACE = 0, 1


class TokenTrie(NamedTuple):
    """The tokens that an alphabet can spell, as a trie of their UTF-8 bytes laid out in depth-first order.

    Bytes rather than characters, because a tokenizer may cut a Devanagari letter into several tokens.
    """

    byte: np.ndarray
    depth: np.ndarray
    token: np.ndarray
    """The token that ends at each node, or -1."""
    skip: np.ndarray
    """The first node after each node's subtree."""
    decode: np.ndarray
    """[states, 256]: a UTF-8 decoder that starts in state 0. A byte gives a unit, a negated state, or 0 for neither."""
    letters: np.ndarray
    """[states, 2]: the first and last unit that each state can lead to."""


def tokenize(tokenizer: Any, texts: Sequence[str]) -> Any:
    """Transcripts as the decoder writes them: after a space, so that the first word is a token like any other."""
    spaced = [f" {text}" if text else "" for text in texts]
    return tokenizer(spaced, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)


def token_ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    return tokenize(tokenizer, texts)["input_ids"]


def token_bytes(tokenizer: Any) -> dict[int, bytes]:
    """What each ordinary token writes, for byte-level BPE and for SentencePiece vocabularies."""
    special = tokenizer.added_tokens_decoder
    pieces = {token: piece for piece, token in tokenizer.get_vocab().items() if token not in special}
    if "ByteLevel" in str(tokenizer.backend_tokenizer.decoder):
        table = {ord(char): byte for byte, char in bytes_to_unicode().items()}
        return {token: piece.translate(table).encode("latin-1", "replace") for token, piece in pieces.items()}
    raw = re.compile("<0x[0-9A-F]{2}>")
    return {
        token: bytes.fromhex(piece[3:5]) if raw.fullmatch(piece) else piece.replace("▁", " ").encode()
        for token, piece in pieces.items()
    }


def choose_alphabet(texts: Iterable[str]) -> str:
    """The characters of the training text, space first."""
    return " " + "".join(sorted({char for text in texts for char in strip_tags(text)} - {" "}))


def spell(alphabet: str, text: str) -> np.ndarray:
    """CTC units of a transcript: each word after a space, without tags or characters outside the alphabet."""
    units = (alphabet.find(char) + 1 for word in strip_tags(text).split() for char in f" {word}")
    return np.array([unit for unit in units if unit != BLANK], np.int64)


class Speller:
    """An alphabet together with a tokenizer."""

    def __init__(self, alphabet: str, tokenizer: Any, end_token: int) -> None:
        self.alphabet, self.tokenizer, self.end_token = alphabet, tokenizer, end_token

    @cached_property
    def pieces(self) -> dict[int, bytes]:
        """The tokens that could be part of a text in this alphabet."""
        usable = self.alphabet.encode()
        every = token_bytes(self.tokenizer)
        return {token: piece for token, piece in every.items() if piece and not piece.translate(None, usable)}

    @cached_property
    def trie(self) -> TokenTrie:
        # Of two tokens with the same bytes, a tokenizer writes the later; the earlier is its raw-byte fallback.
        tokens = {piece: token for token, piece in sorted(self.pieces.items())}
        nodes = sorted({piece[:end] for piece in tokens for end in range(1, len(piece) + 1)})
        skip, open_nodes = [len(nodes)] * len(nodes), list[int]()
        for index, node in enumerate(nodes):
            while len(open_nodes) >= len(node):
                skip[open_nodes.pop()] = index
            open_nodes.append(index)
        columns = [node[-1] for node in nodes], [len(node) for node in nodes], [tokens.get(node, -1) for node in nodes]
        byte, depth, token, after = (np.array(column, np.int32) for column in (*columns, skip))
        return TokenTrie(byte, depth, token, after, *self._utf8_decoder())

    def _utf8_decoder(self) -> tuple[np.ndarray, np.ndarray]:
        letters = [char.encode() for char in self.alphabet]
        states = {start: n for n, start in enumerate(sorted({c[:end] for c in letters for end in range(len(c))}))}
        table = np.zeros((len(states), 256), np.int32)
        for start, state in states.items():
            if start:
                table[states[start[:-1]], start[-1]] = -state
        for unit, letter in enumerate(letters, SPACE):
            table[states[letter[:-1]], letter[-1]] = unit
        # The alphabet is sorted, so the letters that start alike are neighbours.
        reach = [[unit for unit, letter in enumerate(letters, SPACE) if letter.startswith(start)] for start in states]
        return table, np.array([(units[0], units[-1]) for units in reach])

    def text(self, tokens: Iterable[int]) -> str:
        return " ".join(b"".join(self.pieces[token] for token in tokens).decode(errors="ignore").split())

    def prior(self, texts: Sequence[str], vocab_size: int) -> np.ndarray:
        """[vocab_size] log-probabilities of tokens out of context.

        Counts in the training text are blended with Zipf's law over the vocabulary's order, which roughly follows
        frequency, so that words never seen in training can be written.
        """
        counts = Counter(token for row in token_ids(self.tokenizer, texts) for token in row)
        zipf, spellable = np.zeros(vocab_size), [token for token in self.pieces if token < vocab_size]
        zipf[spellable] = 1 / (np.array(spellable) + 1000.0)
        # Witten and Bell's estimate: each distinct token was new once.
        mass = zipf / zipf.sum() * (len(counts) + 1)
        mass[list(counts)] += list(counts.values())
        mass[self.end_token] += len(texts)
        return np.log(np.maximum(mass / mass.sum(), 1e-12)).astype(np.float32)
