"""The evaluation loop: each rank decodes its share of a set, and the last to finish writes the report."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tiny_audio.errors import UserError
from tiny_audio.inference.evalset import EvalSet
from tiny_audio.inference.journal import Journal, Row, write_rows
from tiny_audio.inference.overlap import overlap_notes
from tiny_audio.inference.transcriber import Job, Transcriber
from tiny_audio.records import Utterance, Waveform
from tiny_audio.scoring.comparison import ScoreOptions
from tiny_audio.scoring.report import score_run
from tiny_audio.scoring.tables import Report
from tiny_audio.scoring.transcripts import HYPOTHESES, read_transcripts

logger = logging.getLogger(__name__)


class Evaluation:
    """A set and how to score it. What scoring would refuse is refused here, or in a streamed set as it arrives."""

    def __init__(self, evalset: EvalSet, baseline: Path | None, options: ScoreOptions) -> None:
        self.evalset, self.baseline, self.options = evalset, baseline, options
        self.paired = read_transcripts(baseline).rows if baseline else {}
        if evalset.limit is not None and len(self.paired) > evalset.limit:
            raise self._unpaired(f"it has {len(self.paired)} clips, and data.limit is {evalset.limit}")
        if evalset.utterances is not None:
            met: dict[str, Utterance] = {}
            for utterance in evalset.utterances:
                self._admit(utterance, met)
            self._require_whole(met)

    def run(
        self, transcriber: Transcriber, journal: Journal, run: dict[str, Any], rank: int = 0, world_size: int = 1
    ) -> Report | None:
        """The report, or None if it falls to another rank. `run` describes the model and data in it."""
        export = transcriber.recognizer.export
        if self.evalset.frontend is None:
            # Loading the front end and compiling the search are no part of the real-time factor.
            transcriber.recognizer.recognize([Waveform(np.zeros(8000, np.float32), 16_000)], [None], False)
        elif export is None:
            raise UserError(f"{run['model']} hears audio, and {run['data']} holds shards. Evaluate it on their audio.")
        else:
            export.frontend.require_same(self.evalset.frontend, str(run["data"]))
        utterances = self._decode_share(transcriber, journal, rank, world_size)

        notes = [*self.evalset.notes, *overlap_notes(utterances, export.seen if export else None)]
        if self.evalset.frontend and transcriber.lead_in_s:
            notes.append("Shards are decoded as they are, with no lead-in.")
        training = export.training if export else {}
        run = {**run, "seed": training.get("seed"), "recipe": training.get("recipe"), "notes": notes}
        with journal.lock:
            journal.claim()
            results = journal.results()
            if not all(utterance.id in results for utterance in utterances):
                return None
            return self._finish(journal, [_row(utterance, results[utterance.id]) for utterance in utterances], run)

    def stored_report(self, folder: Path) -> Report:
        """A finished run's report, if it is the one asked for."""
        report = json.loads((folder / "report.json").read_bytes())
        if report["run"].get("scoring") != self._scoring():
            raise UserError(
                f"{folder} holds this evaluation, finished, with another baseline or other scoring settings. "
                "Score it again with `tiny-audio score`, which needs no decoding, or choose another output_dir."
            )
        logger.info("%s is already finished, and is left as it is.", folder)
        return report

    def _decode_share(self, transcriber: Transcriber, journal: Journal, rank: int, world_size: int) -> list[Utterance]:
        """Decode every `world_size`-th clip that `journal` lacks, and return the whole set's utterances."""
        met: dict[str, Utterance] = {}
        size = self.evalset.limit if self.evalset.utterances is None else len(self.evalset.utterances)
        share = None if size is None else len(range(rank, size, world_size))
        progress = tqdm(total=share, unit=" clips", leave=False, disable=True if rank else None)

        def jobs() -> Iterator[Job]:
            for position, (utterance, audio) in enumerate(self.evalset.examples()):
                self._admit(utterance, met)
                if position % world_size == rank and utterance.id in journal.earlier_ids:
                    progress.update()
                elif position % world_size == rank:
                    yield Job(utterance.id, audio, utterance.language, utterance.duration_s or 0.0)

        with progress:
            for results in _timed_results(transcriber, jobs()):
                journal.record(results)
                progress.update(len(results))
        self._require_whole(met)
        return list(met.values())

    def _finish(self, journal: Journal, rows: Sequence[Row], run: dict[str, Any]) -> Report:
        failed = [row for row in rows if "error" in row]
        if len(failed) == len(rows):
            journal.discard_results()
            raise UserError(f"None of the {len(rows)} clips could be read. The first: {failed[0]['error']}")
        if failed:
            logger.warning("%d clips could not be read. The first: %s", len(failed), failed[0]["error"])
        if unheard := sum(
            not row["hypothesis"] and "skipped" in row and bool(row["reference"].strip()) for row in rows
        ):
            run["notes"].append(f"Clips with a reference in which no speech was found: {unheard}.")
        write_rows(journal.folder / HYPOTHESES, rows)
        run = {**run, "scoring": self._scoring()}
        report = score_run(journal.folder, baseline=self.baseline, run=run, **asdict(self.options))
        journal.discard_results()
        return report

    def _scoring(self) -> dict[str, Any]:
        return {"baseline": self.baseline and str(self.baseline), **asdict(self.options)}

    def _admit(self, utterance: Utterance, met: dict[str, Utterance]) -> None:
        if utterance.id in met:
            raise UserError(f"The id {utterance.id!r} is in the data twice. Give each clip its own id.")
        met[utterance.id] = utterance
        if self.baseline:
            if (row := self.paired.get(utterance.id.strip())) is None:
                raise self._unpaired(f"it has no clip {utterance.id!r}")
            if row.reference is not None and row.reference.split() != utterance.text.split():
                raise self._unpaired(f"it has another reference for {utterance.id!r}")

    def _require_whole(self, met: dict[str, Utterance]) -> None:
        if extra := sorted(self.paired.keys() - map(str.strip, met)):
            raise self._unpaired(f"it has {len(extra)} clips that this data lacks, such as {extra[0]!r}")

    def _unpaired(self, reason: str) -> UserError:
        return UserError(f"{self.baseline} cannot be paired with this run: {reason}. Evaluate both on the same data.")


def _timed_results(transcriber: Transcriber, jobs: Iterable[Job]) -> Iterator[list[Row]]:
    """Clips are decoded together, so each is charged for its group's time in proportion to its length."""
    started = time.perf_counter()
    for group in transcriber.transcripts(jobs):
        elapsed_s, audio_s = time.perf_counter() - started, sum(transcript.duration_s for _, transcript in group)
        started += elapsed_s
        yield [
            {"id": job.name, "hypothesis": "", "error": transcript.error}
            if transcript.error
            else {
                "id": job.name,
                "hypothesis": transcript.text,
                "duration_s": transcript.duration_s,
                "decode_s": round(elapsed_s * transcript.duration_s / (audio_s or 1), 6),
                "runaways": transcript.runaways,
                "skipped": transcript.to_dict()["skipped"] or None,
            }
            for job, transcript in group
        ]


def _row(utterance: Utterance, result: Row) -> Row:
    labels = {name: getattr(utterance, name) for name in ("language", "speaker", "recording", "source")}
    row = {"id": utterance.id, "reference": utterance.text, **result, **labels}
    return {name: value for name, value in row.items() if value is not None}
