import json
from dataclasses import replace

import pytest
from mini_frontends import mini_mimi
from mini_models import mini_export
from sounds import demo_rows

import tiny_audio
from tiny_audio.audio.decode import read_audio
from tiny_audio.cli.main import main
from tiny_audio.corpus.sources import open_source
from tiny_audio.data.shards import shard_path, write_shard
from tiny_audio.frontends import build_frontend
from tiny_audio.inference.journal import write_rows

QUICK = ["decoding.mode=ctc", "decoding.beam=2", "scoring.resamples=200", "precision=fp32", "wandb=false"]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with a run under outputs/, three clips as set.jsonl, and the same as shards."""
    folder = tmp_path_factory.mktemp("work")
    frontend = build_frontend(**mini_mimi(folder / "mimi"), device="cpu")
    mini_export(folder / "outputs/run/model", frontend.spec)
    write_rows(folder / "set.jsonl", demo_rows()[:3])
    rows = [(clip.utterance, frontend.encode([clip.load()])[0]) for clip in open_source(folder / "set.jsonl")]
    write_shard(shard_path(folder / "shards", "en", 0), rows, frontend.spec)
    other = replace(frontend.spec, settings=frontend.spec.settings | {"resampler": "linear"})
    write_shard(shard_path(folder / "other", "en", 0), rows, other)
    return folder


@pytest.fixture(autouse=True)
def in_work(work, monkeypatch):
    monkeypatch.chdir(work)


def evaluate(folder, *arguments):
    main(["evaluate", *QUICK, f"output_dir={folder}", *arguments])


def hypotheses(folder):
    return [json.loads(line)["hypothesis"] for line in (folder / "hypotheses.jsonl").read_text().splitlines()]


def test_audio_and_its_shards_give_the_same_text_with_the_latest_export(tmp_path, capsys):
    evaluate(tmp_path / "audio", "data.path=set.jsonl")
    evaluate(tmp_path / "shards", "data=local", "data.path=shards", "model=outputs/run", f"baseline={tmp_path}/audio")
    assert hypotheses(tmp_path / "audio") == hypotheses(tmp_path / "shards") and all(hypotheses(tmp_path / "audio"))
    assert json.loads((tmp_path / "shards/report.json").read_text())["delta"]["wer"] == 0
    printed = capsys.readouterr()
    assert "WER" in printed.out and "latest export: outputs/run/model" in printed.err


def test_a_finished_run_is_never_rewritten(tmp_path, capsys):
    evaluate(tmp_path, "data.path=shards")
    first, written = capsys.readouterr().out, (tmp_path / "report.json").stat().st_mtime_ns
    evaluate(tmp_path, "data.path=shards")
    assert capsys.readouterr().out == first
    for change, cause in (("decoding.beam=3", "beam was 2, now 3"), ("scoring.normalizer=none", "tiny-audio score")):
        with pytest.raises(SystemExit, match=cause):
            evaluate(tmp_path, "data.path=shards", change)
    assert (tmp_path / "report.json").stat().st_mtime_ns == written


def test_several_presets_get_their_own_folders_and_baselines(tmp_path, capsys):
    evaluate(tmp_path / "a", "data=local,peoples", "data.path=set.jsonl", "data.limit=2")
    evaluate(tmp_path / "b", "data=[local,peoples]", "data.path=set.jsonl", "data.limit=2", f"baseline={tmp_path}/a")
    for name, lead_in_s in (("local", 0), ("peoples", 0.25)):
        report = json.loads((tmp_path / "b" / name / "report.json").read_text())
        assert report["run"]["settings"]["data.lead_in_s"] == lead_in_s
        assert (report["utterances"], report["baseline"]["name"]) == (2, str(tmp_path / "a" / name))
    assert "mean" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("data.path=other", "resampler is 'linear'"),
        ("model=shards", "not an export"),
        ("decoding.mode=fast", "mode=fast"),
        ("data.lead_in_s=99", "lead-in"),
        ("baseline=absent", "absent"),
    ],
)
def test_mistakes_are_named_and_leave_the_folder_usable(tmp_path, argument, cause):
    with pytest.raises(SystemExit, match=cause):
        evaluate(tmp_path, "data.path=shards", argument)
    evaluate(tmp_path, "data.path=shards")


def test_figures_reach_an_offline_wandb_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    evaluate(tmp_path, "data.path=shards", "wandb=auto")
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"eval/wer" in log.read_bytes()


def transcribe(*arguments):
    main(["transcribe", "--model", "outputs/run", "--mode", "ctc", "--precision", "fp32", *map(str, arguments)])


def test_one_file_prints_only_the_text_that_python_gives(capsys):
    path = demo_rows()[0]["audio_filepath"]
    transcribe(path)
    assert (
        capsys.readouterr().out == f"{tiny_audio.load('outputs/run', precision='fp32', mode='ctc').transcribe(path)}\n"
    )


def test_a_bad_file_is_reported_and_the_rest_are_done(work, capsys):
    paths = [row["audio_filepath"] for row in demo_rows()[:2]]
    with pytest.raises(SystemExit, match="1 of 3"):
        transcribe(paths[0], "set.jsonl", paths[1], "--format", "json")
    printed = capsys.readouterr()
    results = [json.loads(line) for line in printed.out.splitlines()]
    assert [result["file"] for result in results] == paths and "set.jsonl" in printed.err
    for result in results:
        (segment,) = result["segments"]
        assert " ".join(word["text"] for word in segment["words"]) == result["text"]
        assert all(0 <= word["start_s"] <= word["end_s"] <= segment["end_s"] for word in segment["words"])
        assert segment["end_s"] == pytest.approx(read_audio(work / result["file"]).duration_s, abs=1e-3)


def test_subtitle_files_are_written_once(tmp_path):
    arguments = [demo_rows()[0]["audio_filepath"], "--format", "vtt", "--output-dir", tmp_path]
    transcribe(*arguments)
    (written,) = tmp_path.iterdir()
    assert written.read_text().startswith("WEBVTT\n\n00:00:0")
    with pytest.raises(SystemExit, match="never overwritten"):
        transcribe(*arguments)
