"""Each step of an experiment against what stock libraries give, timed in turn in one process."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

import decoding
import preparing
import score
import training
import transformers
from harness import Result, compare
from material import Bench, clips_in, generated_manifest

from tiny_audio.hardware import pick_device, pick_dtype

LIBRISPEECH = Path(__file__).resolve().parents[2] / "shared/speech/librispeech"


def scoring(bench: Bench) -> tuple:
    ours, baseline = (lambda side=side: Result(100_000, notes={"errors": list(side())}) for side in score.pair(100_000))
    return ours, [baseline]


# Scoring is first, so that its peak memory is not that of the models before it.
PAIRS = {
    "score": scoring,
    "prepare_mimi": preparing.mimi,
    "decode_single": decoding.single,
    "decode_batched": decoding.batched,
    "train_live": training.live,
    "train_cached_gemma": training.cached_gemma,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", nargs="?", type=Path, help="default: LibriSpeech's dev-200.jsonl in ../shared")
    parser.add_argument("--only", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--model", help="an export of whisper_cpu on whisper-base frames; else one is trained")
    parser.add_argument("--train-manifest", type=Path, default=LIBRISPEECH / "train.jsonl", help="to train it on")
    parser.add_argument("--cache", type=Path, default=Path("outputs/benchmarks"))
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--generated",
        action="store_true",
        help="random weights and synthetic clips, with no download; the default for --device cuda without a manifest",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--audio-s", type=float, help="audio in a side's round; default: 200, or 3,000 on a GPU")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    device, manifests = pick_device(options.device), [options.manifest or LIBRISPEECH / "dev-200.jsonl"]
    generated = options.generated or (options.device.startswith("cuda") and options.manifest is None)
    audio_s = options.audio_s or (3000.0 if device.type == "cuda" else 200.0)
    manifests.append(options.train_manifest)
    if generated:
        manifests = [generated_manifest(options.cache, clips_in(4 * audio_s))] * 2
    bench, results = Bench(*manifests, options.cache, device, generated, options.model, audio_s), {}
    print(f"{device}, {pick_dtype(device)}. Rates are seconds of audio, or utterances, a second.", file=sys.stderr)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # The baselines would download them.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in options.only:
        with contextlib.redirect_stdout(sys.stderr):
            results[name] = result = compare(*PAIRS[name](bench), options.rounds)
        if preparing := result["ours"].get("preparing"):
            saved_s = 1 / result["baseline"]["median"] - 1 / result["ours"]["median"]
            result["ours"]["epochs_to_pay_off"] = round(1 / preparing / saved_s, 2)
        lines = [f"{name}: {result['ratio']}x", *(f"  {side:<9}{result[side]}" for side in ("ours", "baseline"))]
        print("\n".join(lines), file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
