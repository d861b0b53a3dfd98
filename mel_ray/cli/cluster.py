"""Submitting jobs to a cluster, and watching them."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mel_ray.errors import MelRayError
from mel_ray.settings import JobSettings

if TYPE_CHECKING:
    from mel_ray.distributed.submit import Cluster

app = typer.Typer(no_args_is_help=True, help="List, watch and stop jobs on a cluster.")

Address = Annotated[str, Option(help="The URL of the cluster's Jobs API.", show_default=False)]
JobId = Annotated[str, Argument(show_default=False)]


def _connect(address: str) -> "Cluster":
    from mel_ray.distributed.submit import Cluster

    return Cluster(address)


def _follow(cluster: "Cluster", job_id: str) -> None:
    try:
        for text in cluster.follow(job_id):
            typer.echo(text, nl=False)
    except KeyboardInterrupt:
        typer.echo(f"\nThe job goes on. To end it: mel-ray jobs stop {job_id} --address {cluster.address}", err=True)
        raise
    if (job := cluster.job(job_id)).status != "SUCCEEDED":
        # Where the job itself failed, its log has just said why.
        cause = "" if job.driver_exit_code == 1 else f" ({(job.message or 'no cause given').splitlines()[0]})"
        raise MelRayError(f"The job {job_id} ended as {job.status}{cause}. The same command goes on from where it was.")


def submit(settings: JobSettings, wait: bool) -> None:
    cluster = _connect(settings.address or "")
    job_id = cluster.submit(settings)
    typer.echo(f"Submitted {job_id}." if wait else job_id, err=wait)
    if wait:
        _follow(cluster, job_id)


def run(address: str, command: str) -> None:
    cluster = _connect(address)
    _follow(cluster, cluster.start(command.split()[0], command, {}))


@app.command("list")
def list_jobs(address: Address) -> None:
    """Show the cluster's jobs, the oldest first."""
    for job in _connect(address).jobs():
        started = datetime.fromtimestamp((job.start_time or 0) / 1000).isoformat(" ", "seconds")
        typer.echo(f"{job.submission_id:26} {job.status:10} {started}  {(job.metadata or {}).get('out', '')}")


@app.command()
def status(job_id: JobId, address: Address) -> None:
    """Print PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED."""
    typer.echo(_connect(address).job(job_id).status)


@app.command()
def logs(
    job_id: JobId,
    address: Address,
    follow: Annotated[bool, Option("--follow", help="Until it ends; exit as it did.")] = False,
) -> None:
    """Print a job's log."""
    if follow:
        _follow(_connect(address), job_id)
    else:
        typer.echo(_connect(address).logs(job_id), nl=False)


@app.command()
def stop(job_id: JobId, address: Address) -> None:
    """Stop a job. What it finished is kept."""
    cluster = _connect(address)
    cluster.stop(job_id)
    typer.echo(cluster.job(job_id).status)
