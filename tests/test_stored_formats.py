"""What earlier releases stored still opens. Never regenerate these files: a new version gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mini_models import CPU
from mini_runs import weights

from tiny_audio.cli.main import main
from tiny_audio.data import shards
from tiny_audio.errors import UserError
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.model import export
from tiny_audio.training.module import CHECKPOINT_VERSION

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(STORED.iterdir())


def test_the_current_versions_are_stored():
    newest = max(shards.FORMAT_VERSION, export.FORMAT_VERSION, CHECKPOINT_VERSION)
    assert [folder.name for folder in VERSIONS] == [f"v{version + 1}" for version in range(newest)]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_the_export_transcribes_the_shard(folder):
    (file,), loaded = shards.find_shards(folder / "shards"), export.load_export(folder / "model", CPU, torch.float32)
    utterances, clips = zip(*shards.read_rows(file, shards.read_spec([file])), strict=True)
    hypotheses = Decoder(loaded.model, DecodeOptions(**loaded.decoding)).decode(clips)
    assert [hypothesis.text for hypothesis in hypotheses] == [utterance.text for utterance in utterances]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_the_interrupted_run_resumes_to_the_stored_export(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    main(["train", *json.loads((folder / "arguments.json").read_text()), "resume=true"])
    torch.testing.assert_close(weights(Path("run")), weights(folder), atol=2e-3, rtol=0)


def test_a_newer_export_is_refused(tmp_path):
    description = shutil.copytree(VERSIONS[-1] / "model", tmp_path / "model") / export.DESCRIPTION
    description.write_text(json.dumps(json.loads(description.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        export.load_export(description.parent, CPU, torch.float32)
