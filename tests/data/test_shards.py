from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiny_audio.data import shards
from tiny_audio.data.shards import find_shards, read_rows, read_spec, write_shard
from tiny_audio.data.split import TRAIN, VALIDATION, assign_sides, held_out, split_keys
from tiny_audio.data.text import training_text
from tiny_audio.errors import UserError
from tiny_audio.records import Frames, FrontendSpec, Utterance, thinkspark_spec

MIMI = thinkspark_spec("nccf")


def random_row(spec, number, text="text"):
    random = np.random.default_rng(number)
    size = int(random.integers(1, 40))
    frames = Frames(
        codes=random.integers(spec.codebook_size, size=(size, spec.num_codebooks)) if spec.num_codebooks else None,
        features=random.normal(size=(size, spec.feature_dim)).astype(np.float16) if spec.feature_dim else None,
        energy=random.random(size, np.float32) if spec.energy else None,
        f0=random.random(size, np.float32) if spec.pitch else None,
        speaker_vector=random.random(spec.speaker_dim, np.float32) if spec.speaker_dim else None,
    )
    return Utterance(f"00{number}", text, "hi", "s", "corpus", duration_s=1.5, origins=("a",)), frames


def published(path, f0=(100.0, 2400.0), **changes):
    """A file as ThinkSpark writes it: its own columns only, and no description."""
    rows = [random_row(MIMI, n) for n in range(4)]
    write_shard(path, [(u, replace(f, f0=np.resize(np.float32(f0), len(f)))) for u, f in rows], MIMI)
    table = pq.read_table(path).select(range(15)).replace_schema_metadata()
    records = table.to_pylist()
    records[2] |= {name: change(records[2][name]) for name, change in changes.items()}
    pq.write_table(pa.Table.from_pylist(records, table.schema), path, row_group_size=2)
    return path


SPECS = [
    MIMI,
    FrontendSpec("s3", {}, 25.0, 3, 6561, speaker_model="x/y", speaker_dim=4),
    FrontendSpec("whisper", {}, 50.0, feature_dim=5, energy=True),
]


@given(st.sampled_from(SPECS), st.lists(st.text(), min_size=1, max_size=5))
def test_rows_come_back_as_written(tmp_path_factory, spec, texts):
    path, rows = tmp_path_factory.mktemp("shard") / "a.parquet", [random_row(spec, *pair) for pair in enumerate(texts)]
    write_shard(path, rows, spec)
    assert read_spec([path]) == spec
    for (utterance, frames), (read, read_frames) in zip(rows, read_rows(path, spec), strict=True):
        assert read == utterance
        np.testing.assert_equal(vars(read_frames), vars(frames))


def test_our_mimi_shards_start_with_the_published_columns(shared):
    theirs = pq.read_schema(shared / "thinkspark/dev/en/en-shard-00000.parquet")
    assert [(field.name, field.type) for field in theirs] == [(f.name, f.type) for f in shards.SCHEMA][:15]
    assert read_spec(find_shards(shared / "thinkspark/data")) == MIMI


@pytest.mark.parametrize(
    ("f0", "method"),
    [((100.0, 2400.0), "nccf"), ((0.0, 100.0, 400.0), "autocorrelation"), ((0.0, 123.4), None), ((123.4, 98.7), None)],
)
def test_f0_is_used_only_where_its_values_show_the_method(tmp_path, f0, method):
    path = published(tmp_path / "a.parquet", f0)
    assert (spec := read_spec([path])).pitch == method
    assert (next(read_rows(path, spec))[1].f0 is None) == (method is None)


def test_languages_with_different_pitch_methods_lose_f0(tmp_path):
    files = [published(tmp_path / "en.parquet"), published(tmp_path / "hi.parquet", (0.0, 100.0))]
    assert read_spec(files) == thinkspark_spec(None)


def test_front_ends_do_not_mix(tmp_path):
    ours = replace(MIMI, settings=MIMI.settings | {"resampler": "soxr"})
    write_shard(tmp_path / "ours.parquet", [random_row(ours, 0)], ours)
    with pytest.raises(UserError, match="resampler is 'linear', not 'soxr'"):
        read_spec([tmp_path / "ours.parquet", published(tmp_path / "theirs.parquet")])


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"cb0": lambda ids: [2048, *ids[1:]]}, "outside the codebook"),
        ({"cb0": lambda ids: [None, *ids[1:]]}, "outside the codebook"),
        ({"energy": lambda values: values[1:]}, "energy has .* values"),
        ({"energy": lambda values: [np.nan, *values[1:]]}, "not finite"),
        ({"cb0": lambda ids: None}, "cb0 has 0 values"),
    ],
)
def test_a_bad_row_is_named(tmp_path, changes, fault):
    path, faults = published(tmp_path / "a.parquet", **changes), []
    with pytest.raises(UserError, match=rf"a.parquet, row 2 \(002\).*{fault}"):
        list(read_rows(path, MIMI))
    assert (len(list(read_rows(path, MIMI, faults.append))), len(faults)) == (3, 1)


def test_a_truncated_or_newer_shard_is_named(tmp_path, monkeypatch):
    path = published(tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"a\.parquet is truncated"):
        read_spec([path])
    with monkeypatch.context() as patch:
        patch.setattr(shards, "FORMAT_VERSION", 99)
        write_shard(path, [random_row(MIMI, 0)], MIMI)
    with pytest.raises(UserError, match="Upgrade"):
        read_spec([path])


NAMES = st.integers(0, 40).map(str)
ROWS = st.tuples(NAMES, st.none() | NAMES, st.lists(NAMES, max_size=2), st.sampled_from([None, "train", "dev", "test"]))


@given(st.lists(ROWS, min_size=1, max_size=80), st.floats(0, 0.5))
def test_no_id_or_copy_crosses_the_split(rows, share):
    sides = assign_sides(split_keys(*zip(*rows, strict=True)), share)
    trained = {name for row, side in zip(rows, sides, strict=True) if side == TRAIN for name in (row[0], *row[2])}
    validated = [row[0] for row, side in zip(rows, sides, strict=True) if side == VALIDATION]
    assert not trained & set(validated)
    assert len(validated) == len(set(validated))


def test_whole_speakers_are_held_out_whatever_the_order():
    utterances = [Utterance(str(n), "", speaker=f"s{n % 30}") for n in range(600)]
    held = held_out(utterances)
    speakers = {u.speaker for u, out in zip(utterances, held, strict=True) if out}
    assert 0 < len(speakers) < 4
    assert held.tolist() == [u.speaker in speakers for u in utterances] == held_out(utterances[::-1])[::-1].tolist()


@pytest.mark.parametrize(
    ("text", "tags", "expected"),
    [
        ("DON’T, 'Well-known' 3.5%!", False, "don't well known 3.5%"),
        ("मुझे हिंदी पसंद है।", False, "मुझे हिंदी पसंद है"),
        ("Cafe\u0301 — ÜBER", False, "café über"),
        ("<en>Yes.</en> <hi>हाँ।</hi>", True, "<en>yes</en> <hi>हाँ</hi>"),
        ("<en>Yes.</en> <hi>हाँ।</hi>", False, "yes हाँ"),
        ("The <UNK> dog", False, "the <unk> dog"),
    ],
)
def test_plain_text(text, tags, expected):
    assert training_text(text, "plain", tags) == expected
