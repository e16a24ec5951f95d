"""`tiny-audio prepare`: a speech corpus to shards."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields

from tiny_audio.audio.augment import Augmenter
from tiny_audio.cli import config
from tiny_audio.cli.config import Config
from tiny_audio.corpus import pcm
from tiny_audio.corpus.checks import Checks
from tiny_audio.corpus.output import REJECTS, OutputFolder, Summary
from tiny_audio.corpus.pairs import Pairing
from tiny_audio.corpus.prepare import Content, Preparation
from tiny_audio.corpus.recipe import Recipe
from tiny_audio.corpus.sources import open_source
from tiny_audio.corpus.tally import format_totals
from tiny_audio.errors import UserError
from tiny_audio.ranks import environment_rank

RUN_KEYS = ("output_dir", "max_reject_share", "device", "workers", "rank", "world_size")

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    config.run("prepare", prepare, arguments)


def prepare(settings: Config) -> None:
    _validate(settings)
    rank, world_size = _place(settings)
    recipe = _recipe(settings)
    total = recipe.count()
    decisive = {key: value for key, value in settings.items() if key not in RUN_KEYS}
    with _content(settings, recipe) as content:
        output = OutputFolder(config.output_dir(settings["output_dir"], "prepare"))
        with output.claim(decisive | {"source": recipe.source.paths, "frontend": asdict(content.spec)}, rank):
            logger.info("Writing to %s. If this stops, run it again with output_dir=%s.", output.root, output.root)
            preparation = Preparation(content, output, settings["shard_clips"], settings["workers"], rank, world_size)
            summary = preparation.run(recipe, total)
    if summary is None:
        logger.info("Rank %d of %d is done. The last rank to finish prints the summary.", rank, world_size)
    else:
        _report(summary, output, settings["max_reject_share"])


def _validate(settings: Config) -> None:
    counts = {key: settings[key] for key in ("shard_clips", "workers")} | {"pairs.count": settings["pairs"]["count"]}
    for key, value in counts.items():
        if value < 1:
            raise UserError(f"{key}={value} must be a whole number, 1 or more.")
    if settings["store"] not in ("frames", "audio"):
        raise UserError(f"store={settings['store']} must be frames or audio.")
    known = [field.name for field in fields(Augmenter) if field.init and field.name != "max_duration_s"]
    if unknown := settings["augment"].keys() - known:
        raise UserError(f"augment.{min(unknown)} is not a setting. The settings are {', '.join(known)}.")


def _place(settings: Config) -> tuple[int, int]:
    rank, world_size = settings["rank"], settings["world_size"]
    if rank is None and world_size is None:
        rank, world_size = environment_rank()
    if not (type(rank) is type(world_size) is int and 0 <= rank < world_size):
        raise UserError(f"rank={rank} world_size={world_size}: give both, with rank from 0 to world_size - 1.")
    if world_size > 1 and settings["output_dir"] is None:
        raise UserError("Several ranks need one folder to share. Give them all the same output_dir=DIR.")
    return rank, world_size


def _recipe(settings: Config) -> Recipe:
    selection = {key: settings[key] for key in ("name", "split", "files", "language", "columns", "limit", "seed")}
    source = open_source(settings["source"], **selection)
    pairs = dict(settings["pairs"])
    recipe = Recipe(
        source,
        Checks(settings["min_duration_s"], settings["max_duration_s"], settings["keep_empty_text"]),
        settings["originals"],
        Augmenter(**settings["augment"], max_duration_s=settings["max_duration_s"]),
        settings["copies"],
        settings["noise_clips"],
        Pairing(**pairs) if pairs.pop("enabled") else None,
    )
    if not recipe.originals and not recipe.makes_audio:
        raise UserError("originals=false leaves nothing to write. Add copies=N, noise_clips=N or pairs.enabled=true.")
    if any(settings["augment"].values()) and not (recipe.copies or recipe.noise_clips):
        raise UserError("The augment settings apply to nothing. Add copies=N or noise_clips=N.")
    return recipe


@contextmanager
def _content(settings: Config, recipe: Recipe) -> Iterator[Content]:
    from tiny_audio.frontends import build_frontend
    from tiny_audio.frontends.s3 import s3_spec
    from tiny_audio.hardware import lanes

    chosen, folder = settings["frontend"], recipe.source.token_folder
    needs_audio = settings["store"] == "audio" or recipe.makes_audio or chosen.get("energy") or chosen.get("pitch")
    if chosen["kind"] == "s3" and folder and settings["reuse_tokens"] and not needs_audio:
        logger.info("Importing the tokens in %s; reuse_tokens=false tokenizes the audio instead.", folder)
        speaker_model = chosen.get("speaker_model") if pcm.has_speaker_vectors(folder) else None
        yield Content.tokens(s3_spec(chosen["model"], speaker_model))
        return
    frontend = build_frontend(device=settings["device"], precision=settings["precision"], **chosen)
    if settings["store"] == "audio":
        yield Content.audio(frontend.spec)
        return
    with lanes() as count:
        yield Content.frames(frontend.spec, lambda waveform: frontend.encode([waveform])[0], count)


def _report(summary: Summary, output: OutputFolder, max_reject_share: float) -> None:
    listed = summary.clips + summary.rejected
    print(format_totals(summary.totals))
    print(f"{summary.clips:,} clips are in {output.root}; {summary.rejected:,} were rejected.")
    if summary.rejected:
        examples = "".join(f"\n  {reject['id']}: {reject['reason']}" for reject in summary.first_rejects)
        logger.warning("%s lists every reject. The first:%s", output.root / REJECTS, examples)
    if not summary.clips:
        raise UserError("No clip could be kept.")
    if summary.rejected > max_reject_share * listed:
        raise UserError(
            f"{summary.rejected:,} of {listed:,} clips were rejected, over max_reject_share={max_reject_share}. "
            "Mend their audio or raise the share, and run the command again: finished shards are kept. "
            "A changed manifest or setting needs a new output_dir."
        )
