from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from mini_models import DECODERS, mini_model, mini_tokenizer, toy_frames, train_config

from tiny_audio.errors import UserError
from tiny_audio.inference import greedy
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.model import attention
from tiny_audio.model import decoder as decoder_module
from tiny_audio.model.layout import Branch
from tiny_audio.model.projectors import PROJECTORS
from tiny_audio.model.spelling import token_ids
from tiny_audio.model.stepper import Stepper
from tiny_audio.records import Frames, FrontendSpec

TEXTS = ["red fox runs green owl", "owl", "काम hill sleeps"]
CLIPS = [toy_frames(text) for text in TEXTS]


def options(mode):
    return DecodeOptions(**train_config()["decoding"] | {"mode": mode})


def stock_logits(model, clip, tokens):
    """One clip through transformers' own attention, with no packing and no cache."""
    audio, prompt, decoder = model.projector(model.encode([clip])), model.prompt, model.decoder
    ids = torch.tensor([*prompt.opening, *[decoder.pad] * audio.lengths[0], *prompt.closing, *tokens])
    embeddings, place = decoder.embed(ids), slice(len(prompt.opening), len(prompt.opening) + audio.lengths[0])
    embeddings[place] = audio.positions * model.scale + (
        decoder.embed(torch.tensor(audio.anchors)) if audio.anchors else 0
    )
    extra = {"per_layer_inputs": decoder.body.get_per_layer_inputs(ids[None], None)} if decoder.per_layer_inputs else {}
    decoder.body.set_attn_implementation("eager")
    logits = decoder.lm(inputs_embeds=embeddings[None], use_cache=False, **extra).logits[0, -len(tokens) - 1 :]
    decoder.body.set_attn_implementation(attention.NAME)
    return logits


@pytest.mark.parametrize("name", DECODERS)
def test_packed_loss_and_gradients_equal_stock_attention_clip_by_clip(tmp_path, name, monkeypatch):
    monkeypatch.setattr(decoder_module, "MAX_LOGITS", {"cpu": 384 * 5})
    model = mini_model(tmp_path, name, "mlp").requires_grad_(True)
    model.decoder.check_packing()
    texts = token_ids(model.decoder.tokenizer, TEXTS)
    packed = model.loss(model.projector(model.encode(CLIPS)), texts)
    labels = [torch.tensor([*text, model.prompt.stops[0]]) for text in texts]
    logits = [stock_logits(model, clip, text) for clip, text in zip(CLIPS, texts, strict=True)]
    alone = F.cross_entropy(torch.cat(logits), torch.cat(labels), reduction="sum")
    torch.testing.assert_close(packed, alone)
    weights = list(model.parameters())
    for ours, theirs in zip(torch.autograd.grad(packed, weights), torch.autograd.grad(alone, weights), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("name", DECODERS)
@torch.no_grad()
def test_cached_greedy_decoding_takes_the_stock_argmax_at_every_step(tmp_path, name, monkeypatch):
    model, written = mini_model(tmp_path, name, "ctc"), []
    row_class = greedy.Row
    monkeypatch.setattr(greedy, "Row", lambda *args: written.append(row_class(*args)) or written[-1])
    greedy.greedy(model, Stepper(model.decoder, model.device), model.projector(model.encode(CLIPS)), [0.1] * len(CLIPS))
    for clip, row in zip(CLIPS, written, strict=True):
        assert stock_logits(model, clip, row.tokens[:-1]).argmax(1).tolist() == row.tokens


@torch.no_grad()
def test_branches_of_a_tree_see_only_their_ancestors(tmp_path):
    model = mini_model(tmp_path, "gemma3", "mlp")
    stepper = Stepper(model.decoder, model.device)
    model(model.projector(model.encode(CLIPS[:2])), [[], []], stepper)
    memory = stepper.memory
    tips = (memory.used - 1).tolist()
    grown = [
        Branch(0, tips[0], [20, 21]),
        Branch(0, tips[0], [30]),
        Branch(1, tips[1], [40]),
    ]
    layout, firsts = memory.grow(grown)
    model.decoder(torch.tensor([20, 21, 30, 40]), layout)
    layout, _ = memory.grow([Branch(0, firsts[1], [31]), Branch(0, firsts[0], [22] * 70)])
    logits = model.decoder.logits(model.decoder(torch.tensor([31] + [22] * 70), layout))
    torch.testing.assert_close(logits[0], stock_logits(model, CLIPS[0], [30, 31])[-1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(logits[-1], stock_logits(model, CLIPS[0], [20] + [22] * 70)[-1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("projector", PROJECTORS)
@torch.no_grad()
def test_a_clip_is_projected_and_decoded_alike_in_any_batch(tmp_path, projector):
    overrides = ["projector.ctc_head=true", "projector.encoder.layers=2", "projector.encoder.rate_hz=6"]
    model = mini_model(tmp_path, projector=projector, overrides=overrides)
    for weight in model.projector.parameters():
        weight.add_(torch.randn_like(weight) * 0.1)
    together, alone = model.projector(model.encode(CLIPS)), [model.projector(model.encode([clip])) for clip in CLIPS]
    assert together.lengths.tolist() == [len(single.positions) for single in alone]
    torch.testing.assert_close(together.positions, torch.cat([s.positions for s in alone]), atol=1e-4, rtol=1e-3)
    for mode in ("search", "greedy", "ctc"):
        decoder = Decoder(model, options(mode))
        assert decoder.decode(CLIPS, True) == [decoder.decode([clip], True)[0] for clip in CLIPS]


@torch.no_grad()
def test_clips_in_a_batch_cannot_see_each_other(tmp_path):
    model = mini_model(tmp_path, "gemma3_it", "mlp")
    first, second = (
        model(model.projector(model.encode([neighbour, CLIPS[1]])), [text, [50, 51]])[-3:]
        for neighbour, text in [(CLIPS[0], [60]), (CLIPS[2], [70, 71, 72])]
    )
    torch.testing.assert_close(first, second, atol=1e-5, rtol=1e-5)


def test_a_wrong_placeholder_count_raises(tmp_path):
    model = mini_model(tmp_path, projector="mlp")
    audio = model.projector(model.encode(CLIPS))
    with pytest.raises(ValueError, match="placeholders"):
        model(replace(audio, lengths=np.full(3, audio.lengths.max())), [[], [], []])


@torch.no_grad()
def test_positions_have_the_scale_of_gemmas_embeddings(tmp_path):
    model = mini_model(tmp_path, "gemma3", "mixture")
    positions = model.projector(model.encode(CLIPS)).positions * model.scale
    assert positions.std().item() == pytest.approx(model.decoder.embed(torch.arange(384)).std().item(), rel=0.1)


def test_prompts(tmp_path):
    def parts(name):
        model = mini_model(tmp_path / name, name, "mlp")
        decode, prompt = model.decoder.tokenizer.decode, model.prompt
        return (
            decode(prompt.opening),
            decode(prompt.closing),
            [decode(t) for t in prompt.stops],
            decode(prompt.placeholder),
        )

    ask = " Transcribe the speech to text"
    assert parts("gemma3") == ("<bos>Speech:", f"{ask}:", ["<eos>"], "")
    turn = f"{ask}<end_of_turn>\n<start_of_turn>model\n"
    assert parts("gemma3_it") == ("<bos><start_of_turn>user\n", turn, ["<end_of_turn>", "<eos>"], "")
    assert parts("gemma4")[3] == "<|audio|>"
    assert parts("qwen3")[1].endswith("assistant\n<think></think>")


def test_a_decoder_that_mixes_tokens_outside_attention_is_refused():
    config = transformers.Lfm2Config(
        vocab_size=384, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
        intermediate_size=64, layer_types=["conv", "full_attention"], initializer_range=0.2,
    )  # fmt: skip
    decoder = decoder_module.Decoder(transformers.Lfm2ForCausalLM(config).eval(), mini_tokenizer("smollm2"))
    with pytest.raises(UserError, match="packed clips"):
        decoder.check_packing()


@pytest.mark.parametrize("stream", ["codes", "energy", "f0", "speaker_vector"])
@torch.no_grad()
def test_the_projector_uses_every_stream(tmp_path, stream):
    spec = FrontendSpec("s3", {}, 25.0, 2, 81, energy=True, pitch="nccf", speaker_model="x/y", speaker_dim=6)
    model = mini_model(tmp_path, projector="mlp", spec=spec)

    def clip(seed):
        random = np.random.default_rng(seed)
        return Frames(
            random.integers(81, size=(9, 2)), None, -random.random(9), random.uniform(80, 300, 9), random.random(6)
        )

    one, other = clip(0), replace(clip(0), **{stream: getattr(clip(1), stream)})
    first, second = model.projector(model.encode([one, other])).positions.chunk(2)
    assert (first - second).abs().max() > 1e-3


def test_a_loop_is_cut_by_characters_so_scripts_with_many_tokens_get_as_far(tmp_path):
    model = mini_model(tmp_path, projector="mlp")
    for loop in (" no", "क"):
        cycle, emitted = model.decoder.tokenizer.encode(loop), []

        def logits(states, cycle=cycle, emitted=emitted):
            emitted.append(cycle[len(emitted) % len(cycle)])
            return F.one_hot(torch.tensor(emitted[-1:]), 384).float()

        model.decoder.logits = logits
        (hypothesis,) = Decoder(model, options("greedy")).decode([toy_frames("red fox runs")])
        assert hypothesis.runaway
        assert 60 <= len(hypothesis.text) <= 63
