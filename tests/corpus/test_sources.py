import csv

import numpy as np
import pytest
from corpora import tone, write_audio, write_corpus, write_lines, write_packed
from hypothesis import given
from hypothesis import strategies as st

from tiny_audio.corpus.sources import open_source
from tiny_audio.errors import UserError

CLEAN = 'id,audio,text\n007,a.wav,NA\n008,नई ध्वनि/b c.wav,"Say ""hi"", then; go"\n'
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "titled": "My corpus,,\n,,\n" + CLEAN.replace("NA\n", "NA\n,,\n\n"),
    "semicolons": 'sep=;\n ID ;File Name;Transcript;\n007;a.wav;NA;\n008;नई ध्वनि/b c.wav;"Say ""hi"", then; go";\n',
    "tabs": 'id\tpath\ttext\n007\ta.wav\tNA\n008\tनई ध्वनि/b c.wav\tSay "hi", then; go\n',
}


def outcomes(path, **settings):
    """Each clip's duration, or its fault, by id."""
    found = {}
    for clip in open_source(path, **settings):
        try:
            found[clip.utterance.id] = round(clip.load().duration_s, 1)
        except UserError as error:
            found[clip.utterance.id] = str(error)
    return found


def utterances(path, **settings):
    return [clip.utterance for clip in open_source(path, **settings)]


@pytest.mark.parametrize("form", SAVED)
def test_tables_read_alike_however_they_were_saved(tmp_path, form):
    write_audio(tmp_path / "a.wav", tone(1))
    write_audio(tmp_path / "नई ध्वनि/b c.wav", tone(2))
    (tmp_path / "list.csv").write_bytes(SAVED[form].encode())
    assert outcomes(tmp_path / "list.csv") == {"007": 1, "008": 2}
    assert [utterance.text for utterance in utterances(tmp_path / "list.csv")] == ["NA", 'Say "hi", then; go']


@given(st.lists(st.text("aक ,;\"'\n|", max_size=8), min_size=1, max_size=4), st.sampled_from(",;|"))
def test_any_text_survives_csv(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("text", "audio"), *((text, "a.wav") for text in texts)])
    assert [utterance.text for utterance in utterances(path)] == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"audio,text\na.wav,one, two\n", "line 2 has 3 cells"),
        ("a.csv", b'audio,text\na.wav,"one\nb.wav,two\n', "line 2 has an unbalanced quote"),
        ("a.csv", b'audio,text\na.wav,"one\nb.wav,two"\n', "line 2 has an unbalanced quote"),
        ("a.csv", b"audio,words\na.wav,one\n", r"columns\.text=NAME"),
        ("a.csv", b"audio,text,text\na.wav,one,two\n", "two columns named 'text'"),
        ("a.csv", "audio,text\na.wav,café\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", b"audio,text\n", "no clips"),
        ("a.jsonl", b'{"audio": "a.wav", "text": "one"}\n{"audio', "line 2 is not JSON"),
        ("a.tsv", b'audio\ttext\tspeaker\na.wav\t"one\ntwo"\tx\n', "line 2 has 2 cells"),
        ("a.xlsx", b"PK", "no manifest"),
    ],
)
def test_unreadable_manifests_name_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        utterances(tmp_path / name)


def test_a_bad_row_fails_alone(tmp_path):
    write_audio(tmp_path / "long.wav", tone(5))
    (tmp_path / "half.wav").write_bytes((tmp_path / "long.wav").read_bytes()[:80_000])
    rows = [
        {"audio_filepath": "long.wav", "text": "a", "offset": 1, "duration": 2.5},
        {"wav": "long.wav", "sentence": "b", "start": "3,5", "end": "4"},
        {"id": "timecode", "wav": "long.wav", "text": "c", "offset": "0:03"},
        {"id": "silent", "wav": "long.wav", "text": None},
        {"wav": "half.wav", "text": "d"},
        {"wav": "long.wav", "text": "e", "duration": 1},
    ]
    found = outcomes(write_lines(tmp_path / "list.jsonl", rows))
    assert [found[key] for key in ("long@1.0", "long@3.5", "long")] == [2.5, 0.5, 5]
    assert "'0:03'" in found["timecode"] and "no transcript" in found["silent"] and "cut short" in found["half"]


def test_a_sample_is_seeded_nested_and_free_of_row_order(tmp_path):
    rows = [{"id": f"{number:03}", "audio": "a.wav", "text": "a"} for number in range(500)]
    forward, backward = write_lines(tmp_path / "a.jsonl", rows), write_lines(tmp_path / "b.jsonl", rows[::-1])

    def sample(path, **settings):
        return {int(utterance.id) for utterance in utterances(path, **settings)}

    drawn = sample(forward, limit=100)
    assert len(drawn) == 100 and 200 < np.mean(list(drawn)) < 300
    assert sample(forward, limit=10) < drawn == sample(backward, limit=100) != sample(forward, limit=100, seed=1)


def test_splits_filter_and_languages_fill_in(tmp_path):
    rows = write_corpus(tmp_path, 3, languages=("eng", None))
    write_lines(
        tmp_path / "manifest.jsonl",
        [row | {"split": s} for row, s in zip(rows, ["train.1", "train.2", "dev"], strict=True)],
    )
    kept = utterances(tmp_path, split="train", language="hi-IN")
    assert [(utterance.id, utterance.language) for utterance in kept] == [("c0", "en"), ("c1", "hi")]
    with pytest.raises(UserError, match=r"no split 'test'.*dev"):
        utterances(tmp_path, split="test")


def test_common_voice_old_and_new(tmp_path):
    new, old = tmp_path / "release/hi", tmp_path / "2017"
    for path in (new / "clips/a.mp3", new / "clips/b.mp3", old / "cv-valid-dev/a.mp3"):
        write_audio(path, tone(1))
    header = "client_id\tpath\tsentence_id\tsentence\tlocale\n"
    (new / "test.tsv").write_text(header + 'x\ta.mp3\t1\t"Never closed\thi\ny\tb\t2\t"Quoted."\thi\n')
    (new / "train.tsv").write_text(header)
    (old / "cv-valid-dev.csv").write_text("filename,text,gender\ncv-valid-dev/a.mp3,one,male\n")
    found = [(u.text, u.speaker, u.language, u.split) for u in utterances(new.parent, split="test")]
    assert found == [('"Never closed', "x", "hi", "test"), ('"Quoted."', "y", "hi", "test")]
    assert outcomes(new / "test.tsv") == {"a": 1, "b": 1}
    assert outcomes(old) == {"cv-valid-dev/a": 1}
    with pytest.raises(UserError, match="train, test, which overlap"):
        utterances(new)


def test_librispeech_folder(tmp_path):
    chapter = tmp_path / "dev-clean/19/198"
    write_audio(chapter / "19-198-0.flac", tone(1))
    (chapter / "19-198.trans.txt").write_text("19-198-0 HELLO THERE\n19-198-1 GONE\n")
    first = utterances(tmp_path)[0]
    assert (first.text, first.speaker, first.recording, first.split) == ("HELLO THERE", "19", "19-198", "dev-clean")
    assert outcomes(tmp_path) == {"19-198-0": 1, "19-198-1": f"{chapter / '19-198-1.flac'} does not exist."}


def test_audio_with_text_beside_it(tmp_path):
    for name in ("x/a.1.WAV", "y/a.1.flac", "y/alone.wav"):
        write_audio(tmp_path / name, tone(1))
    for name in ("x/a.1.txt", "y/a.1.txt", "y/._a.1.flac"):
        (tmp_path / name).write_bytes("\ufeffएक\r\nदो\r\n".encode())
    found = outcomes(tmp_path)
    assert list(found) == ["x/a.1", "y/a.1", "y/alone"] and "no transcript" in found["y/alone"]
    assert utterances(tmp_path)[0].text == "एक दो"


def test_kaldi_folder_cuts_segments_and_runs_no_command(tmp_path):
    write_audio(tmp_path / "audio/a talk.wav", tone(6))
    data = tmp_path / "data/train"
    data.mkdir(parents=True)
    (data / "wav.scp").write_text(f"r1 audio/a talk.wav\nr2 touch {tmp_path / 'ran'} |\n")
    (data / "segments").write_text("u1 r1 0.5 2.0\nu2 r1 4 -1\nu3 r2 0 1\nu4 r1 0 1\n")
    (data / "text").write_text("u1 one\nu2\ttwo words\nu3 three\n")
    (data / "utt2spk").write_text("u1 007\n")
    found = outcomes(data)
    assert (found["u1"], found["u2"]) == (1.5, 2) and "never run" in found["u3"] and "is not in" in found["u4"]
    assert utterances(data)[0].speaker == "007" and not (tmp_path / "ran").exists()


def test_packed_layout(tmp_path):
    clips = list(open_source(write_packed(tmp_path, tokens=False)))
    assert [(clip.utterance.language, clip.utterance.origins) for clip in clips] == [
        ("en", ()),
        ("hi", ()),
        ("mul", ("a", "b")),
    ]
    assert (clips[1].load().samples * 32768).tolist() == [200] * 48_000
    (tmp_path / "pcm24k.i16").write_bytes(bytes(2 * 80_000))
    assert "lie outside" in outcomes(tmp_path)["ab"]


def test_a_missing_path_is_not_taken_for_a_hub_id():
    with pytest.raises(UserError, match="does not exist"):
        open_source("corpus/train.jsonl")
