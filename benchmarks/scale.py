"""Start-up time, memory and the DataModule's rate on generated Mimi shards: python benchmarks/scale.py HOURS.

Run it once for each size. The shards have the published layout: 2,000 rows in one row group, and no description.
"""

import resource
import sys
import tempfile
import time
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from tiny_audio import hub
from tiny_audio.data.datamodule import Corpus, ShardDataModule
from tiny_audio.model.decoder import Decoder
from tiny_audio.model.spelling import token_ids

ROWS = 2000
WORDS = ["the", "of", "and", "a", "to", "in", "he", "was", "morning", "people", "little", "before", "garden", "river"]


def generate(folder: Path, hours: float) -> None:
    """Every file has the same frames under its own ids."""
    random = np.random.default_rng(0)
    lengths = random.integers(19, 251, ROWS).astype(np.int32)
    offsets, total = np.cumsum([0, *lengths]), lengths.sum()
    f0 = (24_000 / random.integers(60, 280, total)).astype(np.float32)
    streams = {"cb0": random.integers(2048, size=total), "energy": -random.random(total, np.float32), "f0": f0}
    columns = {name: pa.ListArray.from_arrays(offsets, values) for name, values in streams.items()}
    columns |= {"user_text": [" ".join(random.choice(WORDS, length // 5)) for length in lengths], "num_frames": lengths}
    for number in range(round(hours * 45_000 / total)):
        table = pa.table({"scenario_id": [f"{number}-{row}" for row in range(ROWS)], **columns})
        pq.write_table(table, folder / f"en-shard-{number:05d}.parquet", compression="zstd")


def peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main(hours: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        writer = get_context("fork").Process(target=generate, args=(Path(folder), float(hours)))
        writer.start()
        writer.join()
        tokenizer = Decoder.load(hub.fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct"), torch.bfloat16).tokenizer
        before_mb, start = peak_mb(), time.perf_counter()
        corpus = Corpus(folder, None, 1.0, 0.02, 32, "plain", False)
        corpus.sample_texts()
        stream = ShardDataModule(corpus, partial(token_ids, tokenizer), 512.0, (0,)).stream(0, 0, 1, 1)
        next(stream)
        first = time.perf_counter()
        last = next(islice(stream, 5999, None))
        rate = 3600 * sum(last.hours.values()) / (time.perf_counter() - start)
    print(
        f"{len(corpus.index.side):,} clips: first batch after {first - start:.1f} s, {peak_mb() - before_mb} MB added;"
    )
    print(f"{rate:,.0f} s of audio a second over 6,000 batches, start-up included")


if __name__ == "__main__":
    main(*sys.argv[1:])
