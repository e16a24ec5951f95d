import json
import statistics
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tiny_audio.cli.main import main
from tiny_audio.errors import UserError
from tiny_audio.scoring.report import format_report, log_to_wandb, score_run

SENTENCE = ["red", "green", "blue", "black", "white"]


def rows(wrong_every=3, count=60, **fields):
    """Twelve speakers; every nth utterance loses its first word."""
    return [
        {
            "id": f"s{i % 12}-{i}",
            "reference": " ".join(SENTENCE),
            "hypothesis": " ".join(SENTENCE[(i // 12 + i) % wrong_every == 0 :]),
            "speaker": f"s{i % 12}",
            **fields,
        }
        for i in range(count)
    ]


def evaluate(folder, lines, baseline=None, **run):
    folder.mkdir(exist_ok=True)
    (folder / "hypotheses.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return score_run(folder, baseline=baseline, resamples=1000, run=run)


def score(capsys, *arguments):
    main(["score", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("unit", "alone", "paired"),
    [("utterance", [9.20, 10.02], [-2.48, -2.04]), ("speaker", [7.97, 11.59], [-2.71, -1.87])],
)
def test_published_systems(shared, capsys, unit, alone, paired):
    reference, ours, baseline = (shared / "scoring" / f"{name}.tsv" for name in ("reference", "rnnt_lm", "rnnt"))
    report = score(capsys, reference, ours, "--baseline", baseline, "--normalizer", "none", "--unit", unit)
    assert (report["errors"], report["baseline"]["errors"], report["ref_words"]) == (3846, 5029, 52343)
    assert report["baseline"]["ci95_percentile"] == pytest.approx(alone, abs=0.05)
    assert report["delta"]["ci95_percentile"] == pytest.approx(paired, abs=0.03)
    assert report["baseline"]["ci95"] == pytest.approx(alone, abs=0.15)


def test_a_paired_evaluation(tmp_path):
    evaluate(tmp_path / "old", rows(1))
    report = evaluate(tmp_path / "new", rows(2, duration_s=6, decode_s=0.5), tmp_path / "old", notes=["A remark."])
    assert report == json.loads((tmp_path / "new" / "report.json").read_text())
    assert (report["wer"], report["baseline"]["wer"], report["delta"]["wer"]) == (10, 20, -10)
    assert (report["deletions"], report["first_word_lost"], report["rtfx"]) == (30, 50, 12)
    assert (report["unit"], report["units"]) == ("speaker", 12)
    assert report["delta"]["ci95"][1] < 0 and report["delta"]["p_value"] < 0.05
    assert report["confusions"] == [{"reference": "red", "hypothesis": "", "count": 30, "baseline_count": 60}]
    assert "A remark." in format_report(report) and ": better." in format_report(report)


def test_row_order_changes_nothing(tmp_path):
    assert evaluate(tmp_path, rows(5)) == evaluate(tmp_path, rows(5)[::-1])


def test_units_fall_back_and_say_so(tmp_path):
    one_speaker = rows(speaker="a")
    report = evaluate(tmp_path, [row | {"recording": row["id"].split("-")[0]} for row in one_speaker])
    assert report["unit"] == "recording"
    report = evaluate(tmp_path, one_speaker)
    assert report["unit"] == "utterance" and "too few to resample" in format_report(report)
    report = evaluate(tmp_path, rows(count=4), baseline=tmp_path)
    assert report["ci95"] is report["delta"]["ci95"] is None and "No interval" in format_report(report)


def test_empty_references_and_failed_decodes_are_counted(tmp_path):
    report = evaluate(
        tmp_path,
        [
            {"id": 1, "reference": "Um.", "hypothesis": "thank you"},
            {"id": 2, "reference": "red green blue", "hypothesis": "red", "error": "corrupt audio"},
        ],
    )
    assert (report["insertions"], report["deletions"], report["ref_words"]) == (2, 3, 3)
    assert (report["empty_references"], report["failed_decodes"]) == (1, 1)


def test_breakdowns_add_up_and_unspaced_languages_lead_with_cer(tmp_path):
    chinese = [
        {"id": i, "reference": "今天天气很好。", "hypothesis": "今天 天汽 很好", "language": "cmn"} for i in range(12)
    ]
    report = evaluate(tmp_path, chinese)
    assert (report["lead"], report["cer"]) == ("cer", pytest.approx(100 / 6)) and report["cer_ci95"]
    report = evaluate(tmp_path, chinese + rows(language="eng", source="read", duration_s=3))
    assert {group["name"]: group["lead"] for group in report["breakdowns"]["language"]} == {"en": "wer", "zh": "cer"}
    for name in ("language", "source", "duration"):
        assert sum(group["errors"] for group in report["breakdowns"][name]) == report["errors"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (rows()[1:], "new lacks 1 of the 60 ids in .*old: 's0-0'"),
        (rows(count=61), "old lacks 1 of the 61 ids in .*new: 's0-60'"),
        ([rows()[0] | {"reference": "other"}, *rows()[1:]], "other references than .* for 's0-0'"),
        ([{"id": "s0-0", "reference": " ".join(SENTENCE)}, *rows()[1:]], "'s0-0' has no \"hypothesis\""),
    ],
)
def test_a_baseline_on_other_rows_is_refused(tmp_path, lines, message):
    evaluate(tmp_path / "old", rows())
    with pytest.raises(UserError, match=message):
        evaluate(tmp_path / "new", lines, tmp_path / "old")


def test_runs_are_ranked_and_seeds_summarised(tmp_path, capsys):
    runs = {"a": (1, "small", 0), "b": (5, "large", 0), "c": (2, "large", 1)}
    alone = {name: evaluate(tmp_path / name, rows(n), recipe=recipe, seed=s) for name, (n, recipe, s) in runs.items()}
    report = score(capsys, *(tmp_path / name for name in runs), "--output-dir", tmp_path / "all")
    assert [run["name"][-1] for run in report["runs"]] == ["b", "c", "a"]
    worst = report["runs"][2]["difference"]
    assert (worst["value"], worst["comparisons"]) == (pytest.approx(alone["a"]["wer"] - alone["b"]["wer"]), 3)
    [recipe] = report["recipes"]
    assert recipe["sd"] == pytest.approx(statistics.stdev([alone["b"]["wer"], alone["c"]["wer"]]))
    assert "Spread over training seeds" in (tmp_path / "all" / "report.html").read_text()

    report = score(capsys, *(tmp_path / name / "hypotheses.jsonl" for name in "bc"), "--baseline", tmp_path / "a")
    assert [run["difference"] and run["difference"]["comparisons"] for run in report["runs"]] == [2, 2, None]
    assert "corrected for 2 comparisons" in format_report(report)


def test_a_ranking_never_replaces_an_evaluations_report(tmp_path, capsys):
    reports = [evaluate(tmp_path / name, rows(), model=name) for name in "ab"]
    with pytest.raises(SystemExit, match="Name another folder"):
        score(capsys, tmp_path / "a", tmp_path / "b", "--output-dir", tmp_path / "b")
    assert json.loads((tmp_path / "b" / "report.json").read_text()) == reports[1]


def test_transcripts_stay_text_in_the_page(tmp_path, capsys):
    markup = "<script>alert(1)</script>"
    line = {"id": markup, "reference": f"{markup} a", "hypothesis": f"{markup} {markup}", "source": markup}
    evaluate(tmp_path, [line, *rows()], model=markup, notes=[markup])
    score(capsys, tmp_path, "--normalizer", "none", "--output-dir", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "<s>a</s> &lt;script&gt;" in page


def test_figures_and_tables_go_to_wandb(tmp_path):
    evaluate(tmp_path / "old", rows(1))
    report, logged = evaluate(tmp_path / "new", rows(5), tmp_path / "old"), {}
    log_to_wandb(report, SimpleNamespace(log=logged.update))
    assert (logged["eval/wer"], logged["eval/delta/ci95_high"]) == (report["wer"], report["delta"]["ci95"][1])
    assert logged["eval/tables/systems"].get_column("WER %") == [report["wer"], report["baseline"]["wer"]]


def test_scoring_does_not_import_torch(tmp_path):
    evaluate(tmp_path, rows())
    code = "import sys; from tiny_audio.cli.main import main; main(); sys.exit('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "score", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "WER %" in done.stdout
