import json
import os

import pytest
import wandb
import yaml
from mini_models import train_config
from mini_runs import arguments, metrics, train
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

from tiny_audio.cli.config import CONF
from tiny_audio.cli.main import main
from tiny_audio.errors import UserError
from tiny_audio.training.tracking import wandb_enabled


@pytest.fixture(autouse=True)
def fresh_wandb():
    """W&B reads the environment once for each process."""
    wandb.teardown()


def records(run):
    """The text of the offline W&B logs in a run's folder, by W&B's id."""
    wandb.teardown()
    found = {}
    for file in run.glob("wandb/offline-run-*/*.wandb"):
        # Each 32 KiB block opens with a 7-byte header, which may fall in the middle of a string.
        log = file.read_bytes().decode("latin-1")
        found[file.stem] = found.get(file.stem, "") + "".join(log[i + 7 : i + 32768] for i in range(0, len(log), 32768))
    return found


@pytest.mark.parametrize("file", sorted((CONF / "sweeps").glob("*.yaml")), ids=lambda file: file.stem)
def test_a_trial_runs_as_the_agent_would_start_it(toy, tmp_path, monkeypatch, file):
    sweep = yaml.safe_load(file.read_text())
    drawn = {key: {"value": (how.get("values") or [how["max"]])[-1]} for key, how in sweep["parameters"].items()}
    (tmp_path / "trial.yaml").write_text(yaml.safe_dump({"wandb_version": 1, **drawn}))
    trial = {
        "MODE": "offline",
        "SWEEP_ID": "sweep",
        "RUN_ID": "trial1",
        "SWEEP_PARAM_PATH": str(tmp_path / "trial.yaml"),
    }
    for name, value in {f"WANDB_{name}": value for name, value in trial.items()}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SHARDS", str(toy / "shards"))
    *fixed, last = create_sweep_command(sweep["command"])[3:]
    assert last == "${args_no_hyphens}"
    swept = create_sweep_command_args({"args": drawn})["args_no_hyphens"]
    assert train_config(*fixed, *swept)["data"]["path"] == str(toy / "shards")
    main(["train", *fixed, *arguments(toy, tmp_path), *swept])
    (log,) = records(tmp_path / "trial1").values()
    assert sweep["metric"]["name"] in log
    assert str(list(metrics(tmp_path / "trial1", "val/wer").values())[-1])[:5] in log
    assert all(key in log and json.dumps(how["value"]) in log for key, how in drawn.items())


def test_a_resumed_run_continues_its_wandb_run(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("tiny_audio.training.run.Run.export", lambda *_: 1 / 0)
        train(toy, tmp_path)
    train(toy, tmp_path, "resume=true")
    assert len(records(tmp_path)) == 1


def test_multirun_trials_get_their_own_folders_and_are_ranked(toy, tmp_path, capsys):
    main(["train", "--multirun", *arguments(toy, tmp_path / "sweep", "stages.lora.steps=0", "stages.ctc.steps=1,60")])
    for trial in "01":
        settings = [f"model={tmp_path / 'sweep' / trial}", f"data.path={toy / 'shards'}", "data.limit=20"]
        main(["evaluate", *settings, f"output_dir={tmp_path / f'trial{trial}'}"])
    capsys.readouterr()
    main(["score", str(tmp_path / "trial0"), str(tmp_path / "trial1")])
    table = capsys.readouterr().out
    assert table.index("trial1") < table.index("trial0")


def test_wandb_needs_both_a_login_and_a_sign_that_this_run_should_use_it(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"NETRC": str(tmp_path / "netrc"), "WANDB_PROJECT": "speech"})
    assert not wandb_enabled()
    with pytest.raises(UserError, match="wandb login"):
        wandb_enabled(True)
    (tmp_path / "netrc").write_text("machine api.wandb.ai login user password key")
    assert (wandb_enabled(), wandb_enabled(False)) == (True, False)
    del os.environ["WANDB_PROJECT"]
    assert (wandb_enabled(), wandb_enabled(True)) == (False, True)
