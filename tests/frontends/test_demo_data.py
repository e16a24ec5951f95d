import json

from tiny_audio.audio.decode import read_audio
from tiny_audio.cli.config import PACKAGE
from tiny_audio.data.shards import find_shards, read_rows, read_spec

DEMO = PACKAGE / "demo"


def test_the_demo_is_small_and_evaluates_unseen_sentences_of_known_words():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) < 8e6
    shards = find_shards(DEMO / "shards")
    trained = [utterance.text for shard in shards for utterance, _ in read_rows(shard, read_spec(shards))]
    clips = [json.loads(line) for line in (DEMO / "eval.jsonl").read_text().splitlines()]
    assert not {clip["text"] for clip in clips} & set(trained)
    assert {word for clip in clips for word in clip["text"].split()} <= set(" ".join(trained).split())
    assert max(read_audio(DEMO / clip["audio_filepath"]).duration_s for clip in clips) > 60
