"""Peak memory of transcribing a long file: python benchmarks/long_file.py MINUTES [MODEL].

Run it once for each length. Without MODEL, a recogniser that does nothing leaves only the chunked path's own memory.
"""

import resource
import sys
import tempfile
import wave
from pathlib import Path

import tiny_audio
from tiny_audio.audio.decode import read_audio
from tiny_audio.inference.transcriber import Transcriber
from tiny_audio.records import Hypothesis


class Deaf:
    export = None

    def recognize(self, clips, languages, word_times):
        return [Hypothesis("") for _ in clips]


def main(minutes: str, model: str | None = None) -> None:
    speech = read_audio(Path(tiny_audio.__file__).parent / "demo/audio/eval-long.opus")
    transcriber = tiny_audio.load(model) if model else Transcriber(Deaf())
    with tempfile.TemporaryDirectory() as folder:
        with wave.open(f"{folder}/long.wav", "wb") as file:
            file.setparams((1, 2, speech.sample_rate, 0, "NONE", ""))
            for _ in range(round(float(minutes) * 60 / speech.duration_s)):
                file.writeframes((speech.samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        transcript = transcriber.transcribe(f"{folder}/long.wav")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    print(f"{transcript.duration_s / 60:.0f} minutes, {len(transcript.chunks)} chunks: peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
