"""What a reader of a score should know about the test set's overlap with the model's training data."""

from collections.abc import Sequence

from tiny_audio.fingerprints import Seen
from tiny_audio.records import Utterance

# Shorter sentences recur by chance.
TELLING_WORDS = 6


def overlap_notes(utterances: Sequence[Utterance], seen: Seen | None) -> list[str]:
    if seen is None:
        return ["The model does not record its training data: whether it has met these clips cannot be known."]
    total, notes = len(utterances), []
    if clips := sum(any(map(seen.has_clip, (utterance.id, *utterance.origins))) for utterance in utterances):
        notes.append(f"{clips} of {total} clips have the id of a training clip.")
    if texts := sum(len(u.text.split()) >= TELLING_WORDS and seen.has_text(u.text) for u in utterances):
        notes.append(f"{texts} of {total} references are also training transcripts.")
    speakers = {utterance.speaker for utterance in utterances}
    if known := sum(map(seen.has_speaker, speakers)):
        notes.append(f"{known} of {len(speakers - {None})} speakers have the id of a training speaker.")
    if not seen.ids_known and not clips:
        notes.append("Training clips lack their corpus's ids, so only equal transcripts can reveal a shared clip.")
    if None in speakers or not seen.speakers_known:
        side = "this data" if None in speakers else "the training data"
        notes.append(f"Speakers are not named in {side}: whether they were also heard in training cannot be known.")
    return notes or ["No clip, speaker or long transcript of this data was in the training data."]
