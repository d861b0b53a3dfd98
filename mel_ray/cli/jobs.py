"""The three jobs, which run here or on a cluster. Heavy imports wait until a command runs."""

import json
import os
from typing import Annotated, Any

import typer
import yaml
from typer import Argument, Option

from mel_ray.cli import options as flag
from mel_ray.errors import MelRayError
from mel_ray.settings import JOBS, IndexSettings, JobSettings, LinkSettings, TrainSettings, checked

app = typer.Typer()

Documents = Annotated[list[str] | None, Argument(help="Files, folders, globs or URIs.", show_default=False)]
Kb = Annotated[list[str] | None, Option(help="The entities: a file, folder, glob or URI.", show_default=False)]


@app.command()
def index(
    entities: Documents = None,
    out: flag.Out = None,
    model: flag.ModelName = None,
    shards: flag.Shards = None,
    vector_cache: flag.VectorCache = None,
    overwrite: flag.Overwrite = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
    max_rejected: flag.MaxRejected = None,
    workers: flag.Workers = None,
    cpus_per_worker: flag.CpusPerWorker = None,
    gpus_per_worker: flag.GpusPerWorker = None,
    config: flag.Config = None,
    assignments: flag.Assignments = None,
    address: flag.Address = None,
    no_wait: flag.NoWait = False,
    dry_run: flag.DryRun = False,
) -> None:
    """Build the index of a knowledge base."""
    _start("index", locals())


@app.command()
def link(
    documents: Documents = None,
    index: Annotated[str | None, Option(help="What `mel-ray index` wrote.", show_default=False)] = None,
    kb: Kb = None,
    out: flag.Out = None,
    overwrite: flag.Overwrite = None,
    match: Annotated[
        list[str] | None, Option(metavar="COLUMN=KB_COLUMN", help="Compare two columns whose names differ.")
    ] = None,
    overrides: Annotated[list[str] | None, Option(help="A table of decisions, such as a filled-in review.")] = None,
    nil_rate: Annotated[float | None, Option(help="The share of NIL mentions, if you know it. May be 0.")] = None,
    survey: Annotated[bool | None, Option(help="Learn from a sample of the corpus first.", show_default="on")] = None,
    detector: Annotated[str | None, Option(help="A Hugging Face token classifier that finds mentions.")] = None,
    mention_threshold: Annotated[
        float | None, Option(help="How likely a found span must be a mention. Lower finds more.", show_default="0.4")
    ] = None,
    types: Annotated[list[str] | None, Option("--type", help="Find only PER, LOC, ORG, MISC or TERM.")] = None,
    keep: Annotated[list[str] | None, Option(help="A document column to copy into the links.")] = None,
    top_k: Annotated[int | None, Option(help="Candidates in each row.", show_default="10")] = None,
    model: flag.ModelName = None,
    shards: flag.Shards = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
    kb_encoding: flag.KbEncoding = None,
    kb_columns: flag.KbColumns = None,
    max_rejected: flag.MaxRejected = None,
    workers: flag.Workers = None,
    cpus_per_worker: flag.CpusPerWorker = None,
    gpus_per_worker: flag.GpusPerWorker = None,
    config: flag.Config = None,
    assignments: flag.Assignments = None,
    address: flag.Address = None,
    no_wait: flag.NoWait = False,
    dry_run: flag.DryRun = False,
) -> None:
    """Link every mention to an entity or NIL. Run it again to resume, or to add new files."""
    _start("link", locals())


@app.command()
def train(
    documents: Documents = None,
    kb: Kb = None,
    out: flag.Out = None,
    model: flag.ModelName = None,
    target: Annotated[list[str] | None, Option(help="Unlabelled documents in other languages.")] = None,
    dev: Annotated[list[str] | None, Option(help="Labelled documents that choose the best model.")] = None,
    steps: Annotated[int | None, Option(show_default="200")] = None,
    adversary_weight: Annotated[float | None, Option(help="The critic's weight; 0 turns it off.")] = None,
    target_fraction: Annotated[float | None, Option(help="The share of target mentions for the critic.")] = None,
    ranker_only: Annotated[bool | None, Option("--ranker-only", help="Leave the encoder as it is.")] = None,
    seed: Annotated[int | None, Option(show_default="0")] = None,
    vector_cache: flag.VectorCache = None,
    overwrite: flag.Overwrite = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
    kb_encoding: flag.KbEncoding = None,
    kb_columns: flag.KbColumns = None,
    max_rejected: flag.MaxRejected = None,
    workers: flag.Workers = None,
    cpus_per_worker: flag.CpusPerWorker = None,
    gpus_per_worker: flag.GpusPerWorker = None,
    config: flag.Config = None,
    assignments: flag.Assignments = None,
    address: flag.Address = None,
    no_wait: flag.NoWait = False,
    dry_run: flag.DryRun = False,
) -> None:
    """Train on labelled documents, or without any, on the entities' own names. Run it again to resume."""
    _start("train", locals())


@app.command(hidden=True)
def submitted() -> None:
    """What a cluster runs. The settings come in the environment, where no shell reads them."""
    from mel_ray.distributed.shared_paths import check_shared
    from mel_ray.distributed.submit import SETTINGS

    job, values = json.loads(bytes.fromhex(os.environ[SETTINGS]))
    settings = checked(JOBS[job], values)
    check_shared(settings)
    _run(settings)


def _start(job: str, flags: dict[str, Any]) -> None:
    settings = flag.resolve(job, flags)
    if flags["dry_run"]:
        _show(settings)
    elif settings.address:
        from mel_ray.cli.cluster import submit

        submit(settings, wait=not flags["no_wait"])
    elif flags["no_wait"]:
        raise MelRayError("--no-wait is for a job on a cluster. Add --address, or drop it.")
    else:
        _run(settings)


def _show(settings: JobSettings) -> None:
    from mel_ray.distributed.resources import hidden_gpus, needs
    from mel_ray.distributed.runtime import plan_for

    os.environ.update(hidden_gpus(settings))
    typer.echo(yaml.safe_dump(settings.model_dump(), sort_keys=False, allow_unicode=True), nl=False)
    typer.echo(f"# Needs {needs(settings) if settings.address else (plan := plan_for(settings))}.")
    if isinstance(settings, LinkSettings) and not settings.address:
        from mel_ray.cli import summaries
        from mel_ray.jobs.estimate import estimate

        try:
            summaries.of_estimate(estimate(settings, plan.workers, plan.threads))
        except MelRayError as error:
            typer.echo(f"# No estimate: {' '.join(str(error).split())}")


def _run(settings: JobSettings) -> None:
    from mel_ray.process import loading

    with loading():
        from mel_ray.cli import summaries
        from mel_ray.distributed.choice import executors_for
        from mel_ray.jobs.index import run_index
        from mel_ray.jobs.link import run_link

    choose = executors_for(settings)
    if isinstance(settings, IndexSettings):
        summaries.of_index(run_index(settings, choose))
    elif isinstance(settings, LinkSettings):
        summaries.of_link(settings, run_link(settings, choose))
    elif isinstance(settings, TrainSettings):
        from mel_ray.jobs.train import run_train

        summaries.of_train(settings, run_train(settings, choose))
