"""The `mel-ray` command."""

import logging
import os
import sys
from typing import Annotated

import typer

from mel_ray import __version__
from mel_ray.cli import cluster, importers, jobs, options, results
from mel_ray.errors import MelRayError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(jobs.app)
app.add_typer(results.app)
app.add_typer(importers.app, name="import")
app.add_typer(cluster.app, name="jobs")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mel-ray {__version__}")
        raise typer.Exit


@app.callback()
def _about(version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False) -> None:
    """Link mentions in any language to the entities of a knowledge base, in batches, on Ray."""


@app.command()
def check_gpu(
    address: options.Address = None, workers: Annotated[bool, typer.Option("--workers", hidden=True)] = False
) -> None:
    """Try the encoder, training, NCCL, FAISS and linking on this machine's GPUs, or on a cluster's."""
    if address:
        return cluster.run(address, "check-gpu --workers")
    if workers:
        from mel_ray.distributed.gpu_checks import check_workers as check
    else:
        from mel_ray.checks.gpus import check_gpus as check

    for line in check():
        typer.echo(line)


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("mel_ray")
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="mel-ray")
    except (MelRayError, OSError) as error:
        if os.environ.get("MEL_RAY_DEBUG"):
            raise
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
