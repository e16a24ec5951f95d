import errno
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from mini_models import SPEC, toy_rows, toy_shards
from mini_runs import ROOT, arguments, metrics, train, weights

from tiny_audio.training import run as run_module
from tiny_audio.training.module import SpeechModule

NO_NOISE = [f"stages.{stage}.noise={{frame_mask:0,additive:0}}" for stage in ("ctc", "lora")]


class Killed(BaseException):
    pass


def die(*_):
    raise Killed


def assert_same_weights(one, other, **tolerance):
    torch.testing.assert_close(weights(one), weights(other), **tolerance or {"atol": 0, "rtol": 0})


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_run_stopped_after_every_checkpoint_ends_with_the_same_weights_and_repeats_no_step(
    toy, tmp_path, monkeypatch, accumulate
):
    whole, steps = train(toy, tmp_path / "whole", f"trainer.accumulate={accumulate}"), []
    save, step = run_module.AtomicCheckpointIO.save_checkpoint, SpeechModule.training_step

    def save_then_die(self, checkpoint, path, storage_options=None):
        save(self, checkpoint, path)
        if str(path).endswith("last.ckpt"):
            raise Killed

    monkeypatch.setattr(run_module.AtomicCheckpointIO, "save_checkpoint", save_then_die)
    monkeypatch.setattr(SpeechModule, "training_step", lambda *args: steps.append(1) or step(*args))
    for _ in range(7):
        try:
            train(toy, tmp_path / "cut", "resume=true", f"trainer.accumulate={accumulate}")
        except Killed:
            continue
    assert_same_weights(whole, tmp_path / "cut")
    assert len(steps) == 20 * accumulate
    assert metrics(tmp_path / "cut", "val/loss") == metrics(whole, "val/loss")


def test_resuming_after_a_real_sigterm(toy, finished, tmp_path):
    command = [sys.executable, ROOT / "train.py", *arguments(toy, tmp_path)]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | threads) as process:
        next(line for line in process.stderr if "validation WER" in line)
        process.send_signal(signal.SIGTERM)
        assert "resume=true" in process.stderr.read()
    assert process.returncode != 0
    assert_same_weights(train(toy, tmp_path, "resume=true"), finished)


def test_two_processes_and_accumulation_equal_one_process(toy, tmp_path):
    # Noise is drawn for each process's own batch, so only a run without any can be the same.
    plain = ["projector=mlp", "projector.ctc_head=true", *NO_NOISE, "stages.lora.lr.encoder=1e-3", "decoding.mode=ctc"]
    plain += ["stages.ctc.validate_every=99", "stages.lora.validate_every=99"]
    one = train(toy, tmp_path / "one", *plain)
    accumulated = train(toy, tmp_path / "accumulated", *plain, "trainer.accumulate=2")
    command = [sys.executable, ROOT / "train.py", *arguments(toy, "null", *plain, "trainer=ddp", "trainer.devices=2")]
    subprocess.run(
        command,
        check=True,
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" + "0" * (sys.platform == "darwin")},
    )
    (two,) = (tmp_path / "outputs").iterdir()
    for other in (accumulated, two):
        assert_same_weights(one, other, atol=2e-4, rtol=0)
        for name in ("train/ctc_loss", "train/lora_loss", "hours/en"):
            assert metrics(other, name) == pytest.approx(metrics(one, name), rel=1e-4)


def test_a_run_resumes_with_other_accumulation_but_not_with_other_shards(toy, tmp_path, monkeypatch):
    shards = toy_shards(tmp_path / "shards", toy_rows(100))
    plain = [f"data.path={shards}", *NO_NOISE, "projector.encoder.dropout=0", "stages.lora.steps=0", "resume=true"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(SpeechModule, "validation_step", die)
        train(toy, tmp_path / "cut", *plain)
    toy_shards(shards, toy_rows(99))
    with pytest.raises(SystemExit, match="shards have changed"):
        train(toy, tmp_path / "cut", *plain)
    toy_shards(shards, toy_rows(100))
    cut, whole = train(toy, tmp_path / "cut", *plain, "trainer.accumulate=2"), train(toy, tmp_path / "whole", *plain)
    assert metrics(cut, "val/loss") == pytest.approx(metrics(whole, "val/loss"), rel=1e-3)


def test_unfinished_shards_are_refused(toy, tmp_path):
    (toy_shards(tmp_path / "shards", toy_rows(9)) / "prepare.json").write_text("{}")
    with pytest.raises(SystemExit, match="unfinished"):
        train(toy, tmp_path / "run", f"data.path={tmp_path / 'shards/data'}")


def test_an_earlier_run_is_never_overwritten(toy, finished, capsys):
    before = {path: path.stat().st_mtime_ns for path in finished.rglob("*")}
    with pytest.raises(SystemExit, match="not empty"):
        train(toy, finished)
    with pytest.raises(SystemExit, match="started with seed=0, not 1"):
        train(toy, finished, "resume=true", "seed=1")
    train(toy, finished, "resume=true")
    assert "has finished" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in finished.rglob("*")} == before


def test_a_full_disk_leaves_the_last_good_checkpoint(toy, finished, tmp_path, monkeypatch):
    def save(checkpoint, file, save=torch.save):
        if checkpoint["global_step"] == 9:
            file.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(checkpoint, file)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"last\.ckpt at step 9.*No space left"):
        patch.setattr(torch, "save", save)
        train(toy, tmp_path)
    assert torch.load(tmp_path / "checkpoints/ctc/last.ckpt")["global_step"] == 6
    assert_same_weights(train(toy, tmp_path, "resume=true"), finished)


def test_a_non_finite_loss_names_the_step_and_saves_nothing_after_it(toy, tmp_path):
    with pytest.raises(SystemExit, match=r"finite at step \d of stage ctc"):
        train(toy, tmp_path, "stages.ctc.lr.encoder=1e30")
    for file in tmp_path.rglob("*.ckpt"):
        assert all(weight.isfinite().all() for weight in torch.load(file)["state_dict"].values())


def test_a_bad_row_stops_training_and_is_named(toy, tmp_path):
    rows = toy_rows(60)
    rows[55][1].features[0, 0] = float("inf")
    with pytest.raises(SystemExit, match=r"shard-00001.parquet, row 5 \(0-55\)"):
        train(toy, tmp_path / "run", f"data.path={toy_shards(tmp_path / 'shards', rows)}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.precision=fp16", "Gemma's activations overflow"),
        ("trainer=fsdp", "needs GPUs"),
        ("stages.lora.steps=many", "stages.lora.steps=many must be"),
        ("lora.rank=big", "lora.rank=big must be"),
        ("lora.targets=[qproj]", "layers: down_proj"),
        ("trainer.max_steps=few", "max_steps=few"),
        ("decoding.mode=sample", "not one of"),
        ("data.path=/no/such/shards", "not a folder"),
        ("decoder.name=/no/such/model", "not a folder"),
        ("+trainer.max_epochs=3", "trainer.max_epochs is not a setting"),
        ("+lr=0.1", "lr is not a setting"),
        ("data.weights=3", "must list a positive weight"),
        ("stages.ctc.steps=0", "would stay random"),
    ],
)
def test_bad_settings_fail_before_anything_is_written(toy, tmp_path, override, message):
    with pytest.raises(SystemExit, match=message):
        train(toy, tmp_path / "run", override)
    assert not (tmp_path / "run").exists()


def test_a_mistyped_key_fails_before_any_download(toy, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tiny_audio.hub.fetch", lambda *_: pytest.fail("fetched"))
    with pytest.raises(SystemExit):
        train(toy, tmp_path, "experiment=gemma3", "stages.full.stpes=3")
    assert "stpes" in capsys.readouterr().err


def test_an_export_refuses_shards_of_another_front_end(toy, finished, tmp_path):
    other = toy_shards(
        tmp_path / "shards", toy_rows(9), type(SPEC)(**vars(SPEC) | {"settings": {"model": "toy/other"}})
    )
    with pytest.raises(SystemExit, match="model is 'toy/other', not 'toy/model'"):
        train(toy, tmp_path / "run", f"init={finished}", f"data.path={other}")


def test_an_export_holds_no_code(finished):
    files = [path for path in (finished / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {".json", ".safetensors", ".md", ".jinja"}
    assert "_target_" not in json.dumps(json.loads((finished / "model/tiny_audio.json").read_text()))


def test_a_refused_run_leaves_no_empty_folder(tmp_path):
    command = [sys.executable, ROOT / "train.py", "trainer.device=nowhere"]
    assert "Unknown device" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert not list((tmp_path / "outputs").iterdir())
