"""The GPU's paths against fp32 on the CPU: `pytest tests/test_device.py --device cuda`. Nothing is downloaded.

On the CPU, plain stand-ins take the place of CUDA's attention kernel and graphs, and Triton's kernel is interpreted.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mini_frontends import chirp, mini_mimi, mini_whisper
from mini_models import DECODERS, mini_decoder, mini_model, toy_frames, toy_rows, toy_shards, train_config
from mini_runs import metrics, train
from torch.utils._python_dispatch import TorchDispatchMode

from tiny_audio import hardware, replay
from tiny_audio.frontends import build_frontend
from tiny_audio.inference.decoding import DecodeOptions, Decoder
from tiny_audio.inference.recognizers import load_recognizer
from tiny_audio.model import attention
from tiny_audio.model.ctc_loss import ctc_loss, reference_ctc_loss
from tiny_audio.model.decoder import score_in_place, score_plainly
from tiny_audio.model.training_pass import TrainingPass
from tiny_audio.training.optimiser import AdamWithMuon
from tiny_audio.training.stage import Lora

CLIPS = [toy_frames(text) for text in ("red fox runs green owl hill", "owl", "hill sleeps")]
TEXTS = [[20, 21, 22], [23], [24, 25]]


def varlen_by_rows(query, key, value, starts, _, longest, __, *, scale, window_size, enable_gqa):
    rows = []
    for start, stop in pairwise(starts.tolist()):
        distance = torch.arange(stop - start)[:, None] - torch.arange(stop - start)
        visible = (distance >= 0) & (distance <= (longest if window_size[0] < 0 else window_size[0]))
        parts = (part[start:stop].transpose(0, 1) for part in (query, key, value))
        rows.append(F.scaled_dot_product_attention(*parts, visible, scale=scale, enable_gqa=enable_gqa).transpose(0, 1))
    return torch.cat(rows)


@pytest.fixture
def device(request):
    return hardware.pick_device(request.config.getoption("--device"))


class HostReads(TorchDispatchMode):
    """Collects the operations that need a tensor's values on the host, which on a GPU means waiting for it."""

    def __init__(self, device):
        super().__init__()
        self.device, self.found = device, set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__.partition(".")[0]
        by_mask = name.startswith("index") and isinstance(args[1], list)
        reads = name in ("_local_scalar_dense", "nonzero", "masked_select", "masked_scatter_backward", "equal") or (
            by_mask and any(index is not None and index.dtype == torch.bool for index in args[1])
        )
        if reads and args[0].device.type == self.device.type:
            self.found.add(name)
        return operation(*args, **kwargs or {})


@contextmanager
def forbid_waiting(device):
    mode = torch.cuda.set_sync_debug_mode if device.type == "cuda" else str
    mode("error")
    try:
        yield
    finally:
        mode("default")


@pytest.fixture
def record_reads(device, monkeypatch):
    """Once called, passes are padded and recorded on any device. It lists what each recording read on the host."""
    found, record = [], replay.record

    def checked(function, inputs, pool):
        with HostReads(device) as reads:
            function(*inputs)
        found.append(reads.found)
        return record(function, inputs, pool) if device.type == "cuda" else function

    def start():
        monkeypatch.setattr(replay, "can_record", lambda _: True)
        monkeypatch.setattr(replay, "record", checked)
        return found

    return start


@pytest.fixture
def stand_ins(device, monkeypatch):
    """With these, a CPU trains by the GPU's path."""
    if device.type == "cpu":
        monkeypatch.setattr(hardware, "has_varlen_attention", lambda _: True)
        monkeypatch.setattr("tiny_audio.training.run.has_varlen_attention", lambda _: True)
        monkeypatch.setattr(attention, "varlen_attn", varlen_by_rows)
        monkeypatch.setattr(replay, "side_stream", nullcontext)
        monkeypatch.setattr(replay, "capture", lambda function, *_: (function, None))


def loss_of(model):
    return model.loss(model.projector(model.encode(CLIPS)), TEXTS)


def test_a_decoder_takes_no_kernels_from_the_hub(tmp_path):
    assert not mini_model(tmp_path, "smollm2").decoder.lm.use_kernels


@pytest.mark.parametrize("name", DECODERS)
def test_variable_length_attention_in_bf16_gives_the_fp32_gradient(tmp_path, name, device, monkeypatch):
    def gradient(model):
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss_of(model), model.parameters())]).cpu()

    model, calls = mini_model(tmp_path, name, "mlp").requires_grad_(True), []
    expected, kernel = gradient(model), varlen_by_rows if device.type == "cpu" else attention.varlen_attn
    monkeypatch.setattr(hardware, "has_varlen_attention", lambda _: True)
    monkeypatch.setattr(attention, "varlen_attn", lambda *a, **k: calls.append(1) or kernel(*a, **k))
    with torch.autocast(device.type, torch.bfloat16):
        found = gradient(model.to(device))
    assert calls and (found - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "gemma3"])
@pytest.mark.parametrize("mode", ["search", "greedy"])
def test_replayed_passes_write_the_same_text_batch_after_batch(tmp_path, name, mode, device, record_reads):
    model, options = mini_model(tmp_path, name), DecodeOptions(**train_config()["decoding"] | {"mode": mode})
    batches = [CLIPS, CLIPS[1:2], CLIPS[2:], CLIPS[1:] * 5, CLIPS[1:2], CLIPS[1:2], CLIPS[1:2]]
    expected = dict(zip(map(id, CLIPS), Decoder(model, options).decode(CLIPS), strict=True))
    reads = record_reads()
    decoder = Decoder(model.to(device), options)
    for batch in batches:
        assert decoder.decode(batch) == [expected[id(clip)] for clip in batch]
    assert reads and not any(reads)


@pytest.mark.parametrize("miniature", [mini_mimi, mini_whisper])
def test_a_replayed_front_end_gives_the_same_frames(tmp_path, miniature, device, record_reads):
    settings = miniature(tmp_path) | {"precision": "fp32"}
    clips = [chirp(seconds, 24_000) for seconds in (0.1, 0.97, 1.01, 1.28, 2.31, 0.97)]
    expected = build_frontend(**settings, device="cpu").encode(clips)
    reads = record_reads()
    frontend = build_frontend(**settings, device=str(device))
    with ThreadPoolExecutor(4) as threads:
        for (found,), frames in zip(threads.map(frontend.encode, zip(clips)), expected, strict=True):
            np.testing.assert_array_equal(found.codes, frames.codes)
            torch.testing.assert_close(found.features, frames.features, atol=0.02, rtol=0.02)
    assert 0 < len(reads) < len(clips)


@pytest.mark.parametrize(
    ("name", "learning"), [("gemma3", "decoder"), ("qwen3", "lora"), ("smollm2", "projector"), ("gemma3", "compiled")]
)
def test_replayed_training_passes_give_the_same_gradients(tmp_path, name, learning, device, stand_ins):
    def gradient(*batches):
        model.zero_grad()
        for times in batches:
            with torch.autocast(device.type, torch.bfloat16):
                loss = model.loss(model.projector(model.encode(CLIPS * times)), TEXTS * times)
            loss.backward()
        return torch.cat([weight.grad.flatten() for weight in learners])

    model = mini_model(tmp_path, name, "mlp")
    model.decoder.requires_grad_(learning in ("decoder", "compiled"))
    if learning == "lora":
        Lora(2, None, "all-linear").attach(model, SimpleNamespace(lr={"lora": 1}))
    learners, replayed = [weight for weight in model.to(device).parameters() if weight.requires_grad], None
    for batches in ([1], [9, 8], [1, 2, 9]):  # Shapes grow and recur, and gradients accumulate.
        model.training_pass, replayed = None, replayed or TrainingPass(model.decoder)
        with torch.compiler.set_stance("force_eager"):
            expected = gradient(*batches)
        if learning == "compiled" and device.type == "cuda" and batches == [1]:
            model.decoder.compile_layers()
        model.training_pass = replayed
        assert (gradient(*batches) - expected).norm() < 0.03 * expected.norm()
        torch.optim.SGD(learners, 0.3 / expected.norm().item()).step()
    assert len(replayed.workspace.recordings) > 1


def test_the_loss_that_is_compiled_equals_the_plain_one(device):
    torch.manual_seed(0)
    logits, labels = 5 * torch.randn(7, 300, device=device), torch.randint(300, (7, 1), device=device)
    torch.testing.assert_close(score_plainly(logits, labels), score_in_place(logits.clone(), labels))


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "gemma3"])
def test_a_step_never_waits_for_the_device(tmp_path, name, device):
    model = mini_model(tmp_path, name, "mlp").requires_grad_(True).to(device).train()
    logits = torch.randn(1, 9, 4, device=device, requires_grad=True)
    optimizer = AdamWithMuon(
        [{"params": model.parameters(), "lr": 1e-3, "weight_decay": 0, "muon": False}], (0.9, 0.95), torch.bfloat16
    )
    with HostReads(device) as reads, forbid_waiting(device):
        with torch.autocast(device.type, torch.bfloat16):
            loss = loss_of(model) + ctc_loss(logits.log_softmax(2), np.array([9]), [np.array([1, 2])])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
    assert not reads.found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_the_triton_ctc_loss_equals_torchs(device, seed):
    solve = pytest.importorskip("tiny_audio.model.ctc_gpu").loss_and_gradient
    random, longest = np.random.default_rng(seed), 12 if device.type == "cpu" else 500
    lengths = np.array([2 * longest, 5, 2, 1, *random.integers(1, 2 * longest, 3)])
    spellings = [random.integers(1, 6, size) for size in (longest, 0, 3, 1, *random.integers(longest, size=3))]
    logits = torch.from_numpy(3 * random.normal(size=(len(lengths), 2 * longest, 6))).requires_grad_()
    expected = reference_ctc_loss(log_probs := logits.log_softmax(2), lengths, spellings)
    loss, gradient = solve(log_probs.detach().float().to(device), lengths, spellings)
    torch.testing.assert_close(loss.cpu(), expected.float(), rtol=1e-5, atol=0)
    found = torch.autograd.grad(log_probs, logits, gradient.cpu().double(), retain_graph=True)
    torch.testing.assert_close(found, torch.autograd.grad(expected, logits), rtol=0, atol=5e-3)


@pytest.mark.parametrize("graphs", [False, True])
def test_a_run_in_bf16_learns_and_its_export_decodes_there(tmp_path, device, graphs, request):
    if graphs:
        request.getfixturevalue("stand_ins")
    toy_shards(tmp_path / "shards", toy_rows(150))
    mini_decoder(tmp_path / "decoder", "gemma3")
    steps = [
        "stages.ctc.steps=150",
        "stages.ctc.validate_every=150",
        "stages.full.steps=4",
        "stages.ctc.lr.encoder=0.02",
        f"trainer.graphs={graphs}",
    ]
    run = train(tmp_path, tmp_path / "run", f"trainer.device={device}", "trainer.precision=bf16", *steps, "wandb=false")
    assert np.isfinite(list(metrics(run, "train/full_loss").values())).all()
    recognizer = load_recognizer(run / "model", str(device), "bf16", decoder_weight=0.1)
    assert recognizer.recognize([toy_frames("red fox runs")], [None], False)[0].text == "red fox runs"
