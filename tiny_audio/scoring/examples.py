"""What went wrong, in words: the commonest confusions and the worst utterances."""

import heapq
from typing import Any

import jiwer
import numpy as np

from tiny_audio.scoring.comparison import Comparison, System

SHOWN = 20
_MAX_SPANS = 200
_MAX_SPAN_TOKENS = 30


def commonest_confusions(system: System, baseline: System | None) -> list[dict[str, Any]]:
    commonest = heapq.nsmallest(SHOWN, system.counts.confusions.items(), key=lambda item: (-item[1], item[0]))
    return [
        {"reference": pair[0], "hypothesis": pair[1], "count": count}
        | ({"baseline_count": baseline.counts.confusions[pair]} if baseline else {})
        for pair, count in commonest
    ]


def worst_utterances(comparison: Comparison, system: System, baseline: System | None) -> list[dict[str, Any]]:
    """Those with the most errors, which are the ones that move the corpus rate."""
    errors = system.counts.errors(comparison.lead())
    return [
        {"id": comparison.ids[row], **_aligned(comparison, system, row)}
        | ({"baseline": _aligned(comparison, baseline, row)} if baseline else {})
        for row in np.argsort(-errors, kind="stable")[:SHOWN]
        if errors[row]
    ]


def _aligned(comparison: Comparison, system: System, row: int) -> dict[str, Any]:
    """`spans` are [kind, reference, hypothesis], shortened so that hour-long rows still make a readable page."""
    metric = "cer" if comparison.references.unspaced[row] else "wer"
    texts = [comparison.references.texts[row], system.counts.hypotheses[row]]
    joiner = "" if metric == "cer" else " "
    reference, hypothesis = (" ".join(text) if metric == "cer" else text for text in texts)
    aligned = jiwer.process_words(reference, hypothesis)
    said, heard, chunks = aligned.references[0], aligned.hypotheses[0], aligned.alignments[0]
    spans = [
        [
            chunk.type,
            joiner.join(_shortened(said[chunk.ref_start_idx : chunk.ref_end_idx])),
            joiner.join(_shortened(heard[chunk.hyp_start_idx : chunk.hyp_end_idx])),
        ]
        for chunk in chunks[:_MAX_SPANS]
    ]
    return {
        "errors": int(system.counts.errors(metric)[row]),
        "length": len(said),
        "metric": metric,
        "failure": system.transcripts.rows[comparison.ids[row]].error,
        "spans": spans + [["equal", "…", "…"]] * (len(chunks) > _MAX_SPANS),
    }


def _shortened(tokens: list[str]) -> list[str]:
    half = _MAX_SPAN_TOKENS // 2
    return tokens if len(tokens) <= _MAX_SPAN_TOKENS else [*tokens[:half], "…", *tokens[-half:]]
