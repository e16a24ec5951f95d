import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mini_models import ALPHABET, WORDS, mini_tokenizer

from tiny_audio.model.ctc_loss import ctc_loss, reference_ctc_loss
from tiny_audio.model.search import SearchOptions, align, search_with_prior
from tiny_audio.model.spelling import Speller, spell

SEEDS = st.integers(0, 2**31)


@given(SEEDS, st.integers(1, 300), st.sampled_from([0.3, 3.0, 30.0]))
def test_the_compiled_loss_equals_torchs(seed, frames, sharpness):
    random = np.random.default_rng(seed)
    logits = torch.tensor(random.normal(0, sharpness, (3, frames, 6)), dtype=torch.float32, requires_grad=True)
    lengths = random.integers(1, frames + 1, 3)
    spellings = [random.integers(1, 6, random.integers(0, length + 2)) for length in lengths]
    ours = ctc_loss(logits.log_softmax(-1), lengths, spellings)
    torchs = reference_ctc_loss(logits.double().log_softmax(-1), lengths, spellings)
    torch.testing.assert_close(ours, torchs.float(), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, torchs)), atol=5e-3, rtol=0)


@given(SEEDS, st.lists(st.integers(1, 2), max_size=3))
def test_prefix_probabilities_equal_a_sum_over_every_alignment(seed, units):
    probs = np.random.default_rng(seed).dirichlet(np.ones(3), 6).T.astype(np.float32, order="C")
    starts = whole = 0.0
    for path in itertools.product(range(3), repeat=6):
        text, chance = [unit for unit, _ in itertools.groupby(path) if unit], probs[path, range(6)].prod()
        starts, whole = starts + chance * (text[: len(units)] == units), whole + chance * (text == units)
    chances, _ = align(probs, np.array(units, np.int64))
    assert (chances[:-1].prod(), chances.prod()) == pytest.approx((starts, whole), rel=1e-3, abs=1e-6)


def spoken(text, sureness=0.99):
    """A head's output for `text`: each unit, then a blank."""
    units = np.stack([spell(ALPHABET, text), np.zeros_like(spell(ALPHABET, text))], 1).ravel()
    probs = np.full((len(ALPHABET) + 1, len(units) + 1), (1 - sureness) / len(ALPHABET), np.float32)
    probs[[*units, 0], range(len(units) + 1)] = sureness
    return probs


@pytest.fixture(scope="module", params=["smollm2", "gemma3"])
def search(request):
    speller = Speller(ALPHABET, mini_tokenizer(request.param), 1)
    prior = speller.prior(WORDS * 20, 384)
    return lambda probs: search_with_prior(probs, speller, prior, SearchOptions(8, 0.5, 0.5))


@given(st.lists(st.sampled_from([*WORDS, "fuller", "मीका"]), max_size=8).map(" ".join))
def test_the_search_writes_what_the_head_is_sure_of_in_any_script_and_outside_the_training_words(search, text):
    assert search(spoken(text, 0.9999)) == text


def test_the_prior_settles_what_the_head_is_unsure_of(search):
    assert search(0.6 * spoken("green fux") + 0.4 * spoken("green fox")) == "green fox"


def test_units_are_timed_where_they_peak():
    assert align(spoken("red owl"), spell(ALPHABET, "red owl"))[1].tolist() == list(range(0, 16, 2))
