"""`prepare` and `inspect`, as commands."""

import json
import multiprocessing
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from corpora import tone, write_audio, write_corpus, write_lines, write_packed
from mini_frontends import mini_s3

from tiny_audio.audio.decode import read_audio
from tiny_audio.cli.main import main
from tiny_audio.corpus.clips import made_clip
from tiny_audio.corpus.output import OutputFolder
from tiny_audio.corpus.prepare import Content, Preparation
from tiny_audio.data.shards import find_shards, read_rows, read_spec, write_shard
from tiny_audio.frontends import build_frontend
from tiny_audio.frontends.s3 import s3_spec
from tiny_audio.records import Frames, Utterance, Waveform

COSYVOICE2 = "FunAudioLLM/CosyVoice2-0.5B"


@pytest.fixture(scope="module")
def frontend(tmp_path_factory):
    return mini_s3(tmp_path_factory.mktemp("s3"))


@pytest.fixture
def prepare(tmp_path, frontend):
    """Prepares the source in `tmp_path/in`, and returns the output folder."""

    def run(*arguments, out="out"):
        model = ["frontend=s3", f"frontend.model={frontend['model']}", "frontend.speaker_model=null", "device=cpu"]
        main(["prepare", f"source={tmp_path / 'in'}", f"output_dir={tmp_path / out}", *model, *arguments])
        return tmp_path / out

    return run


def rows(folder):
    files = find_shards(folder, unfinished=True)
    return [row for file in files for row in read_rows(file, read_spec(files))]


def shard_bytes(folder):
    return {file.name: file.read_bytes() for file in folder.glob("data/*/*")}


def test_shards_hold_each_clips_own_frames_whatever_the_workers_and_ranks(tmp_path, prepare, frontend, monkeypatch):
    write_corpus(tmp_path / "in", 9)
    alone = prepare("shard_clips=4", "workers=1")
    encode = build_frontend(device="cpu", **frontend).encode
    assert sorted(utterance.id for utterance, _ in rows(alone)) == [f"c{number}" for number in range(9)]
    for utterance, frames in rows(alone):
        np.testing.assert_array_equal(frames.codes, encode([read_audio(tmp_path / f"in/{utterance.id}.wav")])[0].codes)

    split = prepare("shard_clips=4", "rank=1", "world_size=2", out="split")
    assert len(rows(split)) == 4
    with pytest.raises(SystemExit, match="unfinished"):
        main(["inspect", str(split)])
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert shard_bytes(prepare("shard_clips=4", out="split")) == shard_bytes(alone)


def test_bad_clips_are_listed_and_picked_up_once_mended(tmp_path, prepare, capsys):
    folder = tmp_path / "in"
    listed = write_corpus(folder, 9)
    (folder / "c1.wav").unlink()
    (folder / "c2.wav").write_bytes(b"junk")
    (folder / "c3.wav").write_bytes((folder / "c0.wav").read_bytes().partition(b"data")[0] + b"data" + bytes(4))
    write_audio(folder / "c4.wav", Waveform(np.full(8000, np.inf, np.float32), 8000), "pcm_f32le")
    write_audio(folder / "c5.wav", tone(30.01, 8000))
    listed[6]["text"], listed[7]["duration"] = " ", 9
    write_lines(folder / "manifest.jsonl", [*listed, listed[0]])
    with pytest.raises(SystemExit, match="8 of 10 clips were rejected"):
        prepare()
    rejects = [json.loads(line) for line in (tmp_path / "out/rejects.jsonl").read_text().splitlines()]
    causes = [
        "not exist",
        "corrupt",
        "cut short",
        "finite",
        "Too long",
        "transcript is empty",
        "Cut short",
        "Duplicate",
    ]
    assert [reject["id"] for reject in rejects] == [f"c{number}" for number in (1, 2, 3, 4, 5, 6, 7, 0)]
    assert all(cause in reject["reason"] for cause, reject in zip(causes, rejects, strict=True)), rejects

    write_audio(folder / "c1.wav", tone(1))
    assert sorted(utterance.id for utterance, _ in rows(prepare("max_reject_share=0.7"))) == ["c0", "c1", "c8"]
    assert "7 were rejected" in capsys.readouterr().out


def test_nothing_is_mixed_or_overwritten(tmp_path, prepare):
    listed = write_corpus(tmp_path / "in", 4, languages=["en"])
    with pytest.raises(SystemExit, match="two languages"):
        prepare("pairs.enabled=true")
    before = shard_bytes(prepare("shard_clips=2"))
    with pytest.raises(SystemExit, match=r"frontend\.energy was False, not True"):
        prepare("shard_clips=2", "frontend.energy=true")
    for changed in (listed[::-1], listed[:2]):
        write_lines(tmp_path / "in/manifest.jsonl", changed)
        with pytest.raises(SystemExit, match="no longer lists"):
            prepare("shard_clips=2")
    with pytest.raises(SystemExit, match="already holds other files"):
        prepare(out="in")
    assert shard_bytes(tmp_path / "out") == before


def test_made_clips_record_their_origins_and_come_from_training_only(tmp_path, prepare):
    listed = write_corpus(tmp_path / "in", 6)
    write_lines(
        tmp_path / "in/manifest.jsonl", [row | {"split": "dev" if row["id"] < "c2" else "train"} for row in listed]
    )
    made = rows(prepare("copies=2", "noise_clips=3", "pairs.enabled=true", "pairs.count=5", "store=audio"))
    by_id = {utterance.id: utterance for utterance, _ in made}
    copies, pairs = ([u for u in by_id.values() if len(u.origins) == count] for count in (1, 2))
    assert (len(made), len(copies), len(pairs), sum(not u.text for u in by_id.values())) == (22, 8, 5, 3)
    assert {by_id[origin].split for utterance in copies + pairs for origin in utterance.origins} == {"train"}
    assert all((u.speaker, u.text, u.split) == ((o := by_id[u.origins[0]]).speaker, o.text, o.split) for u in copies)
    assert all(read_audio(frames.audio).duration_s == utterance.duration_s for utterance, frames in made)
    assert len({frames.audio for _, frames in made}) == 22


def test_packed_tokens_import_with_no_model(tmp_path):
    write_packed(tmp_path / "in")
    main(["prepare", f"source={tmp_path / 'in'}", "frontend=s3", f"output_dir={tmp_path / 'out'}"])
    assert read_spec(find_shards(tmp_path / "out")) == s3_spec(COSYVOICE2, COSYVOICE2)
    found = [(u.id, frames.codes.ravel().tolist(), frames.speaker_vector[0]) for u, frames in rows(tmp_path / "out")]
    assert found == [("a", [0] * 25, 0), ("b", [1] * 50, 1), ("ab", [2] * 75, 2)]


@pytest.mark.parametrize("bad", ["workers=0", "store=flac", "rank=2", "limit=0", "+columns.txt=a", "+augment.snr=3"])
def test_bad_settings_are_named_before_anything_is_written(tmp_path, prepare, bad):
    write_corpus(tmp_path / "in", 1)
    with pytest.raises(SystemExit, match=bad.lstrip("+").partition("=")[0]):
        prepare(bad)
    assert not (tmp_path / "out").exists()


def test_inspect_counts_good_rows_and_names_bad_ones(tmp_path, capsys):
    good = Utterance("a", "one", "hi", source="talks", duration_s=1800), Frames(codes=np.zeros((5, 1), int))
    bad = replace(good[0], id="b"), Frames(codes=np.full((5, 1), 7000))
    write_shard(tmp_path / "one.parquet", [good, bad], s3_spec(COSYVOICE2))
    (tmp_path / "two.parquet").write_bytes((tmp_path / "one.parquet").read_bytes()[:-20])
    with pytest.raises(SystemExit, match="2 bad rows or files"):
        main(["inspect", str(tmp_path)])
    shown = " ".join(capsys.readouterr().out.split())
    assert all(part in shown for part in ("Front end: s3", "hi talks 1 0.500", "row 1 (b)", "two.parquet is truncated"))


def run_in_blocks(folder, clips, encode, workers=2):
    output = OutputFolder(folder)
    with output.claim({}, 0):
        return Preparation(Content.frames(s3_spec(COSYVOICE2), encode), output, 5, workers, 0, 1).run(clips, None)


def loudness_codes(waveform):
    return Frames(codes=(np.abs(waveform.samples[:, None]) * 1000).astype(int))


def test_decoding_overlaps_the_model(tmp_path):
    encoding, decoded = threading.Event(), threading.Event()

    def second():
        assert encoding.wait(20)
        decoded.set()
        return tone(0.1)

    def encode(waveform):
        encoding.set()
        assert decoded.wait(20)
        return loudness_codes(waveform)

    clips = [made_clip(Utterance("a", "a"), lambda: tone(0.1)), made_clip(Utterance("b", "b"), second)]
    assert run_in_blocks(tmp_path, clips, encode, workers=1).clips == 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_sigkill_loses_and_repeats_nothing(tmp_path):
    sound = tone(0.1)
    clips = [made_clip(Utterance(f"c{n}", "a", ("en", "hi")[n % 2]), lambda: sound) for n in range(23)]
    context = multiprocessing.get_context("fork")

    def stall_at(number, stalled):
        def load():
            while number >= 5 and not OutputFolder(tmp_path / "killed").receipt(number // 5 - 1):
                time.sleep(0.01)  # These kills must follow a finished block.
            stalled.set()
            threading.Event().wait()

        stuck = made_clip(clips[number].utterance, load)
        run_in_blocks(tmp_path / "killed", [*clips[:number], stuck, *clips[number + 1 :]], loudness_codes)

    for number in (0, 3, 7, 8, 16):
        stalled = context.Event()
        process = context.Process(target=stall_at, args=(number, stalled))
        process.start()
        reached = stalled.wait(60)
        process.kill()
        process.join()
        assert reached
    resumed = []
    run_in_blocks(tmp_path / "killed", clips, lambda waveform: resumed.append(1) or loudness_codes(waveform))
    run_in_blocks(tmp_path / "whole", clips, loudness_codes)
    assert shard_bytes(tmp_path / "killed") == shard_bytes(tmp_path / "whole") and 0 < len(resumed) < len(clips)
