"""Each hub preset, on local Parquet laid out as its repository is."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import tone
from omegaconf import OmegaConf

from tiny_audio.audio.decode import encode_audio
from tiny_audio.cli.config import CONF
from tiny_audio.corpus.sources import open_source
from tiny_audio.errors import UserError

PRESETS = {path.stem: OmegaConf.load(path) for path in sorted((CONF / "data").glob("*.yaml"))}
TEXTS, IDS = ["one", "two"], ["a", "b"]
# Each repository's audio column and its other columns.
COLUMNS = {
    "MLCommons/peoples_speech": ("audio", {"id": IDS, "duration_ms": [1000, 1000], "text": TEXTS}),
    "openslr/librispeech_asr": ("audio", {"file": ["/x/a.flac", "/x/b.flac"], "text": TEXTS, "id": IDS}),
    "fixie-ai/common_voice_17_0": ("audio", {"path": ["/x/a.mp3", "/x/b.mp3"], "sentence": TEXTS}),
    "edinburghcstr/ami": (
        "audio",
        {"audio_id": IDS, "text": TEXTS, "begin_time": [50.0, 60.0], "end_time": [51.0, 61.0]},
    ),
    "google/fleurs": (
        "audio",
        {"id": [7, 7], "raw_transcription": IDS, "transcription": TEXTS, "language": ["X", "X"]},
    ),
    "speechbrain/LoquaciousSet": ("wav", {"ID": IDS, "text": TEXTS}),
    "hf-audio/open-asr-leaderboard": ("audio", {"id": IDS, "text": TEXTS, "audio_length_s": [1.0, 1.0]}),
}


def write_parquet(path, audio_column, columns):
    audio = [{"bytes": encode_audio(tone(1)), "path": f"{name}.flac"} for name in IDS]
    features = {"info": {"features": {audio_column: {"_type": "Audio"}}}}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({audio_column: audio, **columns}, metadata={"huggingface": json.dumps(features)}), path)


def test_every_preset_has_the_same_keys():
    assert {tuple(preset) for preset in PRESETS.values()} == {tuple(PRESETS["local"])}


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"demo", "local", "thinkspark"}))
def test_preset_reads_its_own_config_and_split(tmp_path, name):
    preset = OmegaConf.to_container(PRESETS[name], resolve=True)
    audio_column, columns = COLUMNS[preset["path"]]
    backwards = {key: values[::-1] for key, values in columns.items()}
    folder = f"parquet-data/{preset['name']}" if preset["files"] else preset["name"]
    write_parquet(tmp_path / folder / f"{preset['split']}-00000-of-00001.parquet", audio_column, columns)
    write_parquet(tmp_path / folder / "train-00000-of-00001.parquet", audio_column, backwards)
    splits = [{"split": split, "path": f"{folder}/{split}-*"} for split in ("train", preset["split"])]
    card = json.dumps([{"config_name": preset["name"], "data_files": splits}])
    (tmp_path / "README.md").write_text(f"---\nconfigs: {card}\n---\n")
    del preset["lead_in_s"], preset["held_out"]
    clips = list(open_source(**preset | {"path": tmp_path}))
    assert [(c.utterance.id, c.utterance.text, c.load().duration_s) for c in clips] == [
        ("a", "one", 1),
        ("b", "two", 1),
    ]
    assert clips[0].utterance.language == {"fleurs_hi": "hi", "fleurs_gu": "gu"}.get(name, "en")


def test_without_a_card_the_file_names_give_config_and_split(tmp_path):
    root = tmp_path / "a copy [1]"
    for file in ("clean/test/0000.parquet", "clean/train.100-00000.parquet", "other/test-00000.parquet"):
        write_parquet(root / file, "audio", {"text": [file, file]})
    assert [clip.utterance.text for clip in open_source(root, name="clean", split="test")] == [
        "clean/test/0000.parquet"
    ] * 2
    with pytest.raises(UserError, match=r"splits test, train\.100"):
        list(open_source(root, name="clean"))
    with pytest.raises(UserError, match=r"no config 'all'\. Choose among clean, other"):
        list(open_source(root, name="all", split="test"))


def test_a_config_picks_its_part_of_an_original_release(tmp_path):
    for subset, speaker in (("test-clean", 1), ("test-other", 2)):
        (chapter := tmp_path / "books" / subset / str(speaker) / "7").mkdir(parents=True)
        (chapter / f"{speaker}-7-0.flac").write_bytes(encode_audio(tone(1)))
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0 {subset}\n")
    for language in ("en", "hi"):
        (clips := tmp_path / "voices" / language / "clips").mkdir(parents=True)
        (clips / "a.mp3").write_bytes(encode_audio(tone(1)))
        (clips.parent / "test.tsv").write_text(f"client_id\tpath\tsentence\nc\ta.mp3\t{language}\n")

    def texts(folder, name):
        return [clip.utterance.text for clip in open_source(tmp_path / folder, name=name, split="test")]

    assert texts("books", "other") == ["test-other"]
    assert texts("voices", "hi") == ["hi"]
    with pytest.raises(UserError, match="no language 'de'"):
        texts("voices", "de")


def test_a_truncated_file_is_a_plain_error(tmp_path):
    (tmp_path / "test.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match="Cannot read the data set"):
        list(open_source(tmp_path / "test.parquet"))
