from tiny_audio.inference.greedy import Row


def test_the_draft_is_found_again_after_the_decoder_adds_words():
    row = Row(0, draft=list(range(20)), max_chars=100)
    for choices in ([0, 1, 90], [91], [92], [93], [2]):
        row.accept(row.draft[row.place :][: len(choices)], [*choices, -1])
    assert row.tokens == [0, 1, 90, 91, 92, 93, 2] and row.draft[row.place] == 3


def test_a_pass_past_a_wrong_guess_corrects_the_rest_of_the_draft():
    row = Row(0, draft=list(range(8)), max_chars=100)
    row.accept(row.draft, [0, 90, 91, 3, 92, 5, 6, 7, -1])
    assert row.tokens == [0, 90] and row.draft[row.place :] == [2, 3, 92, 5, 6, 7]
