import json

import numpy as np
import pytest
from sounds import Listener, demo_rows

from tiny_audio.data.shards import shard_path, write_shard
from tiny_audio.data.split import held_out
from tiny_audio.errors import UserError
from tiny_audio.fingerprints import Seen, fingerprints, text_fingerprints
from tiny_audio.inference.evalset import EvalSet, open_evalset
from tiny_audio.inference.evaluation import Evaluation
from tiny_audio.inference.journal import Journal, write_rows
from tiny_audio.inference.overlap import overlap_notes
from tiny_audio.inference.transcriber import Transcriber
from tiny_audio.ranks import LAUNCHERS, environment_rank, local_rank
from tiny_audio.records import Frames, FrontendSpec, Utterance
from tiny_audio.scoring.comparison import ScoreOptions

CLIPS = 5


def manifest(folder, rows=None):
    write_rows(folder / "set.jsonl", demo_rows()[:CLIPS] if rows is None else rows)
    return open_evalset(path=folder / "set.jsonl")


def evaluate(evalset, folder, listener=None, baseline=None, settings=None, **place):
    transcriber = Transcriber(listener or Listener(), lead_in_s=0, batch_s=1)
    evaluation = Evaluation(evalset, baseline, ScoreOptions(resamples=200))
    return evaluation.run(transcriber, Journal(folder, settings or {}), {"model": "m", "data": "d"}, **place)


def untimed(folder):
    rows = map(json.loads, (folder / "hypotheses.jsonl").read_text().splitlines())
    return [row | {"decode_s": 0} for row in rows]


def decoded(listener):
    return sum(map(len, listener.batches[1:]))  # The first is the warm-up.


class Interrupted(Listener):
    def recognize(self, *arguments):
        if decoded(self) == 2:
            raise KeyboardInterrupt
        return super().recognize(*arguments)


def test_an_interrupted_run_resumes_to_the_same_report_and_refuses_other_settings(tmp_path):
    evalset, listener = manifest(tmp_path), Listener()
    whole = evaluate(evalset, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        evaluate(evalset, tmp_path / "cut", Interrupted(), settings={"beam": 1})
    with pytest.raises(UserError, match="beam was 1, now 2"):
        evaluate(evalset, tmp_path / "cut", settings={"beam": 2})
    resumed = evaluate(evalset, tmp_path / "cut", listener, settings={"beam": 1})
    assert decoded(listener) == CLIPS - 2
    assert untimed(tmp_path / "cut") == untimed(tmp_path / "whole")
    assert (resumed["wer"], resumed["ci95"]) == (whole["wer"], whole["ci95"])


def test_a_folder_with_someone_elses_results_is_refused(tmp_path):
    (tmp_path / "report.json").write_text("{}")
    with pytest.raises(UserError, match=r"already holds report\.json"):
        Journal(tmp_path, {})


@pytest.mark.parametrize("order", [(0, 1), (2, 0, 1), (6, 5, 4, 3, 2, 1, 0)])
def test_ranks_decode_each_clip_once_and_the_last_one_reports(tmp_path, order):
    evalset, listeners = manifest(tmp_path), [Listener() for _ in order]
    evaluate(evalset, tmp_path / "one")
    reports = [evaluate(evalset, tmp_path / "all", listeners[r], rank=r, world_size=len(order)) for r in order]
    assert [report is not None for report in reports] == [False] * (len(order) - 1) + [True]
    assert sum(map(decoded, listeners)) == CLIPS
    assert untimed(tmp_path / "all") == untimed(tmp_path / "one")


@pytest.mark.parametrize("names", LAUNCHERS)
def test_the_rank_comes_from_either_launcher(monkeypatch, names):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    assert environment_rank() == (0, 1)
    for name, value in zip(names, "381", strict=True):
        monkeypatch.setenv(name, value)
    assert (environment_rank(), local_rank()) == ((3, 8), 1)


def test_a_baseline_that_cannot_be_paired_fails_before_decoding(tmp_path):
    rows, baseline = demo_rows(), tmp_path / "baseline"
    evaluate(manifest(tmp_path), baseline)
    assert evaluate(manifest(tmp_path), tmp_path / "same", baseline=baseline)["delta"]["wer"] == 0
    edited = [rows[0] | {"text": "other words"}, *rows[1:CLIPS]]
    for other, cause in ((rows[: CLIPS + 1], "no clip"), (rows[:2], "3 clips"), (edited, "another reference")):
        with pytest.raises(UserError, match=cause):
            Evaluation(manifest(tmp_path, other), baseline, ScoreOptions())
    streamed, listener = EvalSet(manifest(tmp_path, edited).examples, None, None), Listener()
    with pytest.raises(UserError, match="another reference"):
        evaluate(streamed, tmp_path / "streamed", listener, baseline)
    assert decoded(listener) == 0


def test_an_unreadable_clip_is_counted_but_a_wholly_unreadable_set_is_an_error(tmp_path):
    lost = {"id": "lost", "audio_filepath": "absent.wav", "text": "three lost words"}
    with pytest.raises(UserError, match=r"absent\.wav"):
        evaluate(manifest(tmp_path, [lost]), tmp_path / "run")
    report = evaluate(manifest(tmp_path, [lost, demo_rows()[0]]), tmp_path / "run")
    assert (report["utterances"], report["failed_decodes"]) == (2, 1)


def test_shards_are_sampled_by_seed_and_repeats_count_once(tmp_path):
    utterances = [Utterance(f"u{n}", "some words", "en") for n in range(200)]
    spec = FrontendSpec("mimi", {}, 12.5, num_codebooks=1, codebook_size=8)
    for number, part in enumerate((utterances, utterances[:3])):
        write_shard(shard_path(tmp_path, "en", number), [(u, Frames(np.ones((5, 1), int))) for u in part], spec)

    def ids(**settings):
        evalset = open_evalset(path=tmp_path, **settings)
        assert [utterance for utterance, _ in evalset.examples()] == evalset.utterances
        return [utterance.id for utterance in evalset.utterances]

    assert ids() == [utterance.id for utterance in utterances]
    assert set(ids(limit=10)) < set(ids(limit=20)) and ids(limit=10) not in (ids()[:10], ids(limit=10, seed=1))
    assert ids(held_out=True) == [u.id for u, held in zip(utterances, held_out(utterances), strict=True) if held]


def test_overlap_is_counted_or_said_to_be_unknown():
    text = "one two three four five six"
    seen = Seen(fingerprints(["a"]), np.sort(text_fingerprints([text, "yes"])), fingerprints(["anna"]))
    met = [Utterance("a", "yes", speaker="anna"), Utterance("b", text.upper(), speaker="ben")]
    assert [note[:6] for note in overlap_notes(met, seen)] == ["1 of 2"] * 3
    assert overlap_notes([Utterance("c", "yes", speaker="cara")], seen)[0].startswith("No clip")
    anonymous = Seen(fingerprints([None]), seen.texts, fingerprints([None]))
    for record in (anonymous, None):
        assert "cannot be known" in overlap_notes(met, record)[-1]
