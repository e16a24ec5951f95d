import pytest

from tiny_audio.errors import UserError
from tiny_audio.scoring.transcripts import MAX_TEXT_CHARS, read_rows

SAVED_FORMS = {
    "tsv": 'a-1\t"Yes," he said\na-2\t\nb-1\tno (twice)\n',
    "windows": '\ufeffa-1\t"""Yes,"" he said"\t\r\n\t\t\r\na-2\r\nb-1\tno (twice)\t\r\n',
    "header": 'My results\n\nText\tID\n"Yes," he said\ta-1\n\ta-2\nno (twice)\tb-1',
    "csv": 'id,text\na-1,"""Yes,"" he said"\na-2,\nb-1,no (twice)\n',
    "semicolons": 'a-1;"""Yes,"" he said"\na-2;\nb-1;no (twice)\n',
    "kaldi": 'a-1 "Yes," he said\na-2\nb-1  no (twice)\n',
    "trn": '"Yes," he said (a-1)\n(a-2)\nno (twice) (b-1)\n',
    "jsonl": '{"id": "a-1", "text": "\\"Yes,\\" he said"}\n{"id": "a-2", "text": ""}\n{"id":"b-1","text":"no (twice)"}',
}


def read(tmp_path, content, name="text"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name)


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_format_gives_the_same_rows(tmp_path, form):
    texts = {id: row.text.strip() for id, row in read(tmp_path, SAVED_FORMS[form]).items()}
    assert texts == {"a-1": '"Yes," he said', "a-2": "", "b-1": "no (twice)"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tone\nb\ttwo\na\tthree\n", "line 3: the id 'a' is repeated"),
        ("\n\n", "holds no transcripts"),
        ("a\tcafé".encode("utf-16"), "not UTF-8"),
        ("a\tspeaker\tone\n", "line 1 does not have the columns id, text"),
        ("My results\na\tone\nb\ttwo\n", "line 1 does not have the columns"),
        ('{"id": "a", "text": "one"}\n{"id": "b", "te', "line 2 is not a JSON object"),
        ('{"text": "one"}', 'no "id"'),
        ('{"id": "a", "text": 1}', '"text" must be a string'),
        ('{"id": "a", "text": "", "duration_s": NaN}', '"duration_s" is nan'),
        pytest.param("a\t" + "x" * (MAX_TEXT_CHARS + 1), "at most 500,000 characters", id="long"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_trn_line_without_an_id_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2 has no id"):
        read(tmp_path, "one (a)\ntwo\n", "hyp.trn")


@pytest.mark.parametrize(
    "content",
    [
        '{"id": "a", "text": "right", "normalized_text": "wrong", "key": "b"}',
        '{"key": "b", "utt_id": "a", "sentence": "wrong", "transcript": "right"}',
        "ID\tkey\tText\tnormalized_text\na\tb\tright\twrong",
    ],
)
def test_of_two_names_for_a_field_the_plainer_is_read(tmp_path, content):
    assert [(key, row.text) for key, row in read(tmp_path, content).items()] == [("a", "right")]
