"""The LightningDataModule over shards."""

import ctypes
import signal
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

from tiny_audio.audio.decode import read_audio
from tiny_audio.data import sampler
from tiny_audio.data.index import ShardIndex
from tiny_audio.data.shards import Row, RowGroup
from tiny_audio.data.split import TRAIN, VALIDATION
from tiny_audio.data.text import training_text
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, Utterance, Waveform

MAX_TEXT_SAMPLE = 50_000


def _die_with_parent(_: int) -> None:
    """After a kill, a worker with unread batches would wait on its pipe for ever."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


READ_AHEAD: dict[str, Any] = {"num_workers": 1, "prefetch_factor": 16}
if sys.platform == "linux":  # By default a server would be the worker's parent, and it would import everything anew.
    READ_AHEAD |= {"multiprocessing_context": "fork", "worker_init_fn": _die_with_parent}


class Example(NamedTuple):
    utterance: Utterance
    clip: Frames | Waveform
    """A waveform where the shards hold audio."""
    text: str
    tokens: Sequence[int]


class Batch:
    """One process's share of an optimiser step, with the totals of the whole step.

    Dividing by those totals makes the gradient the same however the step is split over ranks and accumulation.
    """

    def __init__(self, examples: Sequence[Example], step: Sequence[Example], hours: dict[str, float]) -> None:
        self.examples = examples
        self.step_tokens = sum(len(example.tokens) + 1 for example in step)
        self.step_chars = sum(len(example.text) + 1 for example in step)
        self.hours = hours
        """Seen so far in this stage, over all ranks."""


class Reader:
    """Rows by their place in the index, through a cache of row groups that holds one window of the sampler's."""

    def __init__(self, index: ShardIndex) -> None:
        self.index, self.size_bytes = index, 0
        self.cache: OrderedDict[int, RowGroup] = OrderedDict()

    def __getitem__(self, row: int) -> Row:
        number, groups = self.index.group[row], self.index.groups
        group = groups[number]
        if number not in self.cache:
            while self.cache and self.size_bytes > 1.25 * sampler.WINDOW_BYTES:
                self.size_bytes -= groups[self.cache.popitem(last=False)[0]].size_bytes
            self.cache[number] = RowGroup(group.path, self.index.spec, group.number)
            self.size_bytes += group.size_bytes
        self.cache.move_to_end(number)
        return self.cache[number][row - group.rows.start]


@dataclass(eq=False)
class Corpus:
    """Shard sets, their split and their text."""

    path: str | Sequence[str]
    weights: Sequence[float] | None
    temperature: float
    validation_share: float
    validation_clips: int
    text: str
    tags: bool
    augment: Callable[[Waveform, Sequence[int]], Waveform] | None = None

    def __post_init__(self) -> None:
        locations = self.path if isinstance(self.path, list | tuple) else [self.path]
        self.index = index = ShardIndex([str(location) for location in locations], self.validation_share)
        self.expected = np.zeros(0)
        if (training := np.flatnonzero(index.side == TRAIN)).size:
            self.expected = sampler.repeats(index, training, self.weights, self.temperature)
        self.training = np.flatnonzero(self.expected)
        validation = np.flatnonzero(index.side == VALIDATION)
        if not len(self.training) or not len(validation) or self.validation_clips < 1:
            raise UserError(
                f"{self.path} gives {len(self.training)} clips to train on and "
                f"{min(len(validation), self.validation_clips)} to validate on. Training needs some of each."
            )
        self.validation = np.sort(validation[np.argsort(index.keys["id"][validation])[: self.validation_clips]])

    def clean(self, text: str) -> str:
        return training_text(text, self.text, self.tags)

    def sample_texts(self) -> list[str]:
        """Training transcripts, evenly spread over the corpus."""
        return [
            self.clean(text) for text in self.index.texts(self.training[:: len(self.training) // MAX_TEXT_SAMPLE + 1])
        ]

    def characters(self) -> list[str]:
        """Every character of the training text, however rare, as it is written once cleaned."""
        found: set[str] = set()
        for text in self.index.texts(self.training):
            found.update(text)
        return [self.clean(char) for char in found]

    def clip(self, frames: Frames, seed: Sequence[int] | None = None) -> Frames | Waveform:
        """Stored audio is decoded and, given a seed, augmented."""
        if frames.audio is None:
            return frames
        waveform = read_audio(frames.audio)
        return self.augment(waveform, seed) if self.augment and seed else waveform


class ShardDataModule(LightningDataModule):
    """Batches for one stage. They depend on the seed and the step alone, so it needs no state in a checkpoint."""

    def __init__(
        self, corpus: Corpus, tokenize: Callable[[list[str]], list[list[int]]], batch_s: float, seed: Sequence[int]
    ) -> None:
        super().__init__()
        self.corpus, self.tokenize, self.batch_s, self.seed = corpus, tokenize, batch_s, seed

    def examples(self, rows: np.ndarray, reader: Reader) -> list[Example]:
        loaded = [reader[row] for row in rows]
        texts = [self.corpus.clean(utterance.text) for utterance, _ in loaded]
        targets = zip(loaded, texts, self.tokenize(texts), strict=True)
        return [Example(*row, text, tokens) for row, text, tokens in targets]

    def stream(self, first_step: int, rank: int, world_size: int, accumulate: int) -> Iterator[Batch]:
        """Every rank deals out the same steps, clip by clip, and keeps its own hands."""
        corpus, hands, hours = self.corpus, world_size * accumulate, Counter[str]()
        reader, steps = (
            Reader(corpus.index),
            sampler.batches(corpus.index, corpus.expected, self.batch_s, hands, self.seed),
        )
        for rows in islice(steps, first_step):
            hours.update(corpus.index.hours(rows))
        for number, rows in enumerate(steps, first_step):
            hours.update(corpus.index.hours(rows))
            step = self.examples(rows, reader)
            for hand in range(rank, hands, world_size):
                yield Batch(
                    [self._heard(step[i], (*self.seed, number, i)) for i in range(hand, len(step), hands)],
                    step,
                    dict(hours),
                )

    def _heard(self, example: Example, seed: Sequence[int] | None = None) -> Example:
        assert isinstance(example.clip, Frames)
        return example._replace(clip=self.corpus.clip(example.clip, seed))

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        place = trainer.global_step, trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches
        # Beside a GPU, a process reads ahead. On a CPU it would only take cores from the model.
        ahead = {} if trainer.strategy.root_device.type == "cpu" else READ_AHEAD
        return DataLoader(_Stream(self, place), batch_size=None, collate_fn=_unwrap, **ahead)  # type: ignore[arg-type]

    def val_dataloader(self) -> DataLoader:
        """One batch of every validation clip, the same on each rank; decoding splits it up by length."""
        examples = [self._heard(e) for e in self.examples(self.corpus.validation, Reader(self.corpus.index))]
        return DataLoader([Batch(examples, examples, {})], batch_size=None, collate_fn=_unwrap)  # type: ignore[arg-type]


class _Stream(IterableDataset):
    def __init__(self, data: ShardDataModule, place: tuple[int, int, int, int]) -> None:
        self.data, self.place = ShardDataModule(data.corpus, data.tokenize, data.batch_s, data.seed), place

    def __iter__(self) -> Iterator[Batch | UserError]:
        try:
            yield from self.data.stream(*self.place)
        except UserError as error:  # Raised in a worker, it would reach the user wrapped in a traceback.
            yield error


def _unwrap(item: Batch | UserError) -> Batch | UserError:
    return item
