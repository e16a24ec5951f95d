"""Short training runs on toy shards."""

import csv
from pathlib import Path

from safetensors.torch import load_file

from tiny_audio.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
QUICK = [
    "projector.encoder.width=32",
    "projector.encoder.layers=1",
    "stages.ctc.steps=12",
    "stages.ctc.batch_s=16",
    "stages.ctc.validate_every=6",
    "stages.lora.steps=8",
    "stages.lora.batch_s=12",
    "stages.lora.validate_every=4",
    "data.validation_clips=2",
    "decoding.beam=2",
    "trainer.checkpoint_every=3",
    "trainer.log_every=1",
    "trainer.device=cpu",
    "trainer.precision=fp32",
]


def arguments(toy, folder, *overrides):
    return [
        *QUICK,
        f"data.path={toy / 'shards'}",
        f"decoder.name={toy / 'decoder'}",
        f"output_dir={folder}",
        *overrides,
    ]


def train(toy, folder, *overrides):
    main(["train", *arguments(toy, folder, *overrides)])
    return folder


def weights(run):
    files = (run / "model/projector.safetensors", run / "model/decoder/model.safetensors")
    return {name: value.float() for file in files for name, value in load_file(file).items()}


def metrics(run, name):
    """{step: value} over every start of the run."""
    files = sorted(run.glob("logs/version_*/metrics.csv"), key=lambda file: int(file.parent.name.split("_")[1]))
    rows = (row for file in files for row in csv.DictReader(file.read_text().splitlines()))
    return {int(row["step"]): float(row[name]) for row in rows if row.get(name)}
