"""Several runs in one table: which are really apart, and how much is only the training seed."""

import statistics
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from tiny_audio.scoring.comparison import Comparison, System


def rank_runs(comparison: Comparison, ranked: list[System], baseline: System | None) -> list[dict[str, Any]]:
    """A summary of each run, best first, and its corrected difference from the baseline or else from the best.

    The best run was picked by looking at the results, so comparing with it is corrected for every pair of runs.
    """
    metric = comparison.lead()
    systems = [baseline, *ranked] if baseline else ranked
    pairs = [(b, a) for a, b in combinations(range(len(systems)), 2) if a == 0 or baseline is None]
    errors = np.column_stack([comparison.totals(system.counts.errors(metric)) for system in systems])
    estimates = comparison.bootstrap.family(errors, comparison.totals(comparison.references.lengths(metric)), pairs)
    differences = {
        index: {
            "from": systems[0].transcripts.name,
            "comparisons": len(pairs),
            "value": found.value,
            "ci95": found.ci95,
            "p_value": found.p_value,
        }
        for (index, other), found in zip(pairs, estimates, strict=True)
        if other == 0
    }
    runs = [comparison.summary(system) | {"difference": differences.get(i)} for i, system in enumerate(systems)]
    return sorted(runs, key=lambda run: run[metric])


def summarise_seeds(runs: list[dict[str, Any]], metric: str) -> list[dict[str, Any]]:
    """The spread of each recipe that was trained with several seeds."""
    recipes = defaultdict(list)
    for run in runs:
        if run["run"].get("recipe"):
            recipes[str(run["run"]["recipe"])].append(run)
    summaries = []
    for recipe, members in recipes.items():
        seeds, rates = [str(run["run"].get("seed")) for run in members], [run[metric] for run in members]
        # Two runs with one seed differ in something else, such as decoding, and that is no spread between seeds.
        if 1 < len(seeds) == len(set(seeds)):
            spread = {
                "mean": statistics.mean(rates),
                "sd": statistics.stdev(rates),
                "min": min(rates),
                "max": max(rates),
            }
            summaries.append({"recipe": recipe, "runs": [run["name"] for run in members], "seeds": seeds, **spread})
    return sorted(summaries, key=lambda summary: summary["mean"])
