import json
from dataclasses import replace

import mini_frontends
import numpy as np
import pytest
import torch
from mini_models import CPU, DECODERS, SPEC, mini_decoder, toy_frames, toy_rows, toy_shards, train_config
from mini_runs import metrics, train, weights
from safetensors.torch import load_file

from tiny_audio.audio.decode import encode_audio
from tiny_audio.cli.config import CONF
from tiny_audio.cli.main import main
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.model.export import load_export
from tiny_audio.records import Utterance

FULL = [
    "stages.lora.steps=0",
    "stages.full.lr={encoder:0.0,projector:1e-2,decoder:1e-2}",
    "stages.lora.validate_every=999",
]


def decode(run, clips, dtype=torch.float32, **options):
    export = load_export(run, CPU, dtype)
    return Decoder(export.model, DecodeOptions(**export.decoding | options)).decode(clips, word_times=True)


def memorise(tmp_path, texts, decoder, *overrides):
    rows = [(Utterance(str(n), text, split="train"), toy_frames(text)) for n, text in enumerate(clean(texts))]
    rows = [(replace(utterance, text=text), frames) for (utterance, frames), text in zip(rows, texts, strict=True)]
    toy_shards(tmp_path / "shards", [*rows, (replace(rows[0][0], id="v", split="dev"), rows[0][1])])
    mini_decoder(tmp_path / "decoder", decoder)
    quiet = "stages.lora.noise={frame_mask:0,additive:0}"
    run = train(tmp_path, tmp_path / "run", "projector=mlp", *FULL, "stages.full.steps=90", quiet, *overrides)
    moved = run.rename(tmp_path / "moved")
    (tmp_path / "decoder").rename(tmp_path / "gone")
    return [hypothesis.text for hypothesis in decode(moved, [frames for _, frames in rows])]


def clean(texts):
    return [" ".join(word.split(">")[1].split("<")[0] if "<" in word else word for word in t.split()) for t in texts]


@pytest.mark.parametrize("decoder", DECODERS)
def test_each_decoder_overfits_a_few_clips_and_its_moved_export_decodes_them(tmp_path, decoder):
    texts = ["red fox runs", "owl owl owl", "काम blue"]
    assert memorise(tmp_path, texts, decoder) == texts


@pytest.mark.parametrize("projector", ["mixture", "qformer"])
def test_each_projector_learns(tmp_path, projector):
    texts = ["red fox runs", "green hill"]
    assert memorise(tmp_path, texts, "smollm2", f"projector={projector}") == texts


def test_language_tags_can_be_learned(tmp_path):
    texts = ["<en>fox</en> <hi>काम</hi>", "<hi>कीमा</hi> <en>owl</en>"]
    assert memorise(tmp_path, texts, "smollm2", "data.tags=true") == texts


def test_the_anchored_recipe_transcribes_unseen_sentences_with_word_times(toy, tmp_path):
    run = train(toy, tmp_path, "stages.ctc={steps:150,validate_every:150,lr:{encoder:1e-2}}", "stages.lora.steps=4")
    texts = ["hill काम green sleeps owl कीमा", "blue"]
    for options in (
        {"mode": "ctc"},
        {"beam": 8, "decoder_weight": 0.1},
        {"beam": 8, "decoder_weight": 0.1, "dtype": torch.bfloat16},
    ):
        hypotheses = decode(run, [toy_frames(text, 99) for text in texts], **options)
        assert [hypothesis.text for hypothesis in hypotheses] == texts
    starts = [(1 + texts[0].index(word)) / SPEC.frame_rate_hz for word in texts[0].split()]
    assert [word.start_s for word in hypotheses[0].words] == pytest.approx(starts, abs=0.17)


def test_frozen_weights_do_not_move_and_are_in_no_checkpoint(toy, finished, tmp_path):
    run = train(
        toy, tmp_path, f"init={finished}", "stages.ctc.steps=0", "stages.lora.steps=0", "stages.projector.steps=5"
    )
    before, after = weights(finished), weights(run)
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"projector.states.weight", "projector.doubt.weight", "projector.doubt.bias"}
    for file in ("best.ckpt", "last.ckpt"):
        assert set(torch.load(run / "checkpoints/projector" / file)["state_dict"]) == {
            f"model.{name}" for name in moved
        }
    base = load_file(toy / "decoder/model.safetensors")
    assert {name for name in base if not torch.equal(base[name], before[name])} == {n for n in base if "_proj" in n}


def test_bf16_training_keeps_fp32_master_weights(toy, tmp_path):
    run = train(toy, tmp_path, "trainer.precision=bf16", "stages.full.steps=2", "trainer.max_steps=2")
    for stage in ("lora", "full"):
        stored = torch.load(run / "checkpoints" / stage / "best.ckpt")["state_dict"]
        assert {weight.dtype for weight in stored.values()} == {torch.float32}


def test_the_export_is_the_best_validation_and_reproduces_it(toy, tmp_path, capsys):
    slow = ["stages.ctc={steps:400,validate_every:10,patience:2,lr:{encoder:1e-2}}", "stages.lora.steps=0"]
    run = train(toy, tmp_path / "run", *slow, "data.validation_clips=99")
    *history, exported = metrics(run, "val/wer").values()
    assert exported == min(history)
    assert len(history) < 40 or history[-1] == exported
    main(
        [
            "evaluate",
            f"model={run}",
            f"data.path={toy / 'shards'}",
            "data.held_out=true",
            f"output_dir={tmp_path / 'e'}",
        ]
    )
    assert json.loads((tmp_path / "e/report.json").read_text())["wer"] == pytest.approx(exported, abs=0.01)


def test_training_stops_when_validation_does_not_improve(toy, tmp_path):
    run = train(
        toy, tmp_path, "stages.ctc={steps:400,validate_every:2,patience:3,lr:{encoder:1e-30}}", "stages.lora.steps=0"
    )
    assert max(metrics(run, "train/ctc_loss")) == 8


def test_a_model_that_ignores_its_audio_is_said_to(toy, tmp_path, capsys):
    run = train(toy, tmp_path, "projector=mlp", "stages.lora.steps=1", "stages.lora.lr={projector:1e-9,lora:1e-9}")
    assert "This model ignores its audio" in capsys.readouterr().err
    assert abs(metrics(run, "val/audio_gap")[1]) < 0.1


@pytest.mark.parametrize(
    ("experiment", "frontend", "decoder", "store"),
    [
        ("s3", "s3", "smollm2", "frames"),
        ("gemma3", "mimi", "gemma3", "frames"),
        ("qwen3", "glm_asr", "qwen3", "frames"),
        ("whisper_cpu", "whisper", "smollm2", "audio"),
    ],
)
def test_each_experiment_prepares_trains_and_evaluates(tmp_path, experiment, frontend, decoder, store):
    lines = []
    for n, (utterance, _) in enumerate(toy_rows(12)):
        (tmp_path / f"{n}.flac").write_bytes(encode_audio(mini_frontends.chirp(2 + n / 10, seed=n)))
        lines.append(json.dumps({"audio": f"{n}.flac", "text": utterance.text}))
    (manifest := tmp_path / "clips.jsonl").write_text("\n".join(lines))
    settings = getattr(mini_frontends, f"mini_{frontend}")(tmp_path / "frontend")
    chosen = [
        f"frontend={frontend.replace('whisper', 'whisper_base')}",
        *(f"frontend.{k}={v}" for k, v in settings.items()),
    ]
    main(["prepare", f"source={manifest}", *chosen, f"store={store}", f"output_dir={tmp_path / 'shards'}"])
    mini_decoder(tmp_path / "decoder", decoder)
    run = train(tmp_path, tmp_path / "run", f"experiment={experiment}", "trainer.max_steps=2", "stages.full.batch_s=9")
    main(
        [
            "evaluate",
            f"model={run}",
            f"data.path={manifest}",
            "chunking.speech_test=false",
            f"output_dir={tmp_path / 'e'}",
        ]
    )
    report = json.loads((tmp_path / "e/report.json").read_text())
    assert report["utterances"] == 12
    assert np.isfinite(list(metrics(run, "val/loss").values())).all()


@pytest.mark.parametrize(
    "choice",
    [
        f"{group}={f.stem}"
        for group in ("experiment", "decoder", "projector", "trainer")
        for f in (CONF / group).glob("*.yaml")
    ],
)
def test_every_shipped_config_composes(choice):
    config = train_config(choice, "data.path=x")
    assert config.keys() == train_config().keys()
    assert any(stage["steps"] for stage in config["stages"].values())
