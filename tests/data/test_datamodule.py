from collections import Counter
from itertools import islice

import numpy as np
import pytest
from mini_models import toy_rows, toy_shards

from tiny_audio.data import datamodule, sampler
from tiny_audio.data.datamodule import Corpus, ShardDataModule
from tiny_audio.records import Frames, Utterance, thinkspark_spec


def module(path, batch_s=20.0, **changes):
    settings = {"weights": None, "temperature": 1.0, "validation_share": 0.02, "validation_clips": 8}
    corpus = Corpus(path, **settings | changes, text="plain", tags=False)
    return ShardDataModule(corpus, lambda texts: [list(text.encode()) for text in texts], batch_s, (0,))


def ids(batches):
    return [[example.utterance.id for example in batch.examples] for batch in batches]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    toy_shards(root / "a", toy_rows(400, 1, language="en"))
    toy_shards(root / "a", toy_rows(50, 2, language="hin"))
    toy_shards(root / "b", toy_rows(100, 3, language="gu"))
    return [str(root / "a"), str(root / "b")]


def test_a_pass_holds_each_clip_once_in_tight_mixed_batches_from_a_bounded_cache(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = [
        (Utterance(str(n), "a", source=str(n // 100)), Frames(np.zeros((size, 1), int), None, np.zeros(size, "f")))
        for n, size in enumerate(random.integers(19, 250, 3000))
    ]
    data, reads = module(str(toy_shards(tmp_path, rows, thinkspark_spec(None), 100)), 120.0), []
    monkeypatch.setattr(sampler, "WINDOW_BYTES", 4 << 20)
    read = datamodule.RowGroup
    monkeypatch.setattr(datamodule, "RowGroup", lambda path, *a: reads.append(path) or read(path, *a))
    batches, stream = [], data.stream(0, 0, 1, 1)
    while sum(map(len, batches)) < len(data.corpus.training):
        batches.append(next(stream).examples)
        assert len(batches) > 1 or len(reads) <= 11
    assert sorted(int(e.utterance.id) for batch in batches for e in batch) == data.corpus.training.tolist()
    assert len(reads) == 30
    padded = [len(batch) * max(len(e.clip) for e in batch) for batch in batches]
    assert max(padded) <= 120 * 12.5
    assert sum(len(e.clip) for batch in batches for e in batch) > 0.97 * sum(padded)
    assert np.mean([len({e.utterance.source for e in batch}) for batch in batches]) > 4


def test_a_resumed_stream_continues_the_same(sets):
    data = module(sets)
    whole, resumed = list(islice(data.stream(0, 0, 1, 1), 60)), list(islice(data.stream(45, 0, 1, 1), 15))
    assert ids(resumed) == ids(whole[45:])
    assert resumed[-1].hours == whole[-1].hours


def test_ranks_and_accumulation_share_out_each_step(sets):
    data = module(sets)
    ranks = [list(islice(data.stream(0, rank, 2, 2), 80)) for rank in range(2)]
    for step in range(40):
        hands = [batch for rank in ranks for batch in rank[2 * step : 2 * step + 2]]
        clips = [clip for hand in ids(hands) for clip in hand]
        assert all(ids(hands))
        assert len(clips) == len(set(clips)) or step > 20  # A pass's last few clips join the next pass.
        assert {hand.step_tokens for hand in hands} == {sum(len(e.tokens) + 1 for h in hands for e in h.examples)}


@pytest.mark.parametrize(
    ("changes", "shares"),
    [({}, (0.73, 0.09, 0.18)), ({"weights": [1, 3]}, (0.22, 0.03, 0.75)), ({"temperature": 1e6}, (0.41, 0.41, 0.18))],
)
def test_mixing_and_the_hours_really_seen(sets, changes, shares):
    hours = Counter()
    for batch in islice(module(sets, **changes).stream(0, 0, 1, 1), 200):
        for example in batch.examples:
            hours[example.utterance.language[:2]] += len(example.clip) / 12.5 / 3600
    assert [hours[name] / hours.total() for name in ("en", "hi", "gu")] == pytest.approx(shares, abs=0.03)
    assert batch.hours == pytest.approx({**hours, "set0": hours["en"] + hours["hi"], "set1": hours["gu"]})
