import os

import pytest
from mini_models import mini_decoder, toy_rows, toy_shards
from mini_runs import train


@pytest.fixture(autouse=True)
def no_wandb(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy_shards(folder / "shards", toy_rows(150, language="en"))
    mini_decoder(folder / "decoder")
    return folder


@pytest.fixture(scope="session")
def finished(toy):
    """An uninterrupted run to compare with."""
    return train(toy, toy / "finished", "wandb=false")
