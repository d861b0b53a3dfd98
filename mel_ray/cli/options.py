"""Flags that several commands share, and how flags and a job file become settings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import yaml
from typer import Option

from mel_ray.errors import MelRayError
from mel_ray.settings import JOBS, NO_ENCODER, JobSettings, Text, check_fields, checked

if TYPE_CHECKING:
    from mel_ray.records.columns import ReadOptions

_READING, _RUNNING = "Reading", "Running"

Out = Annotated[str | None, Option(help="The folder or URI to write.", show_default=False)]
Overwrite = Annotated[bool | None, Option("--overwrite", help="Replace what mel-ray wrote there before.")]
ModelName = Annotated[
    str | None,
    Option(help="A Hugging Face encoder, a folder, a trained model, or 'none' for names alone.", show_default="LaBSE"),
]
Shards = Annotated[int | None, Option(help="How many shards to build.", show_default="by size")]
VectorCache = Annotated[str | None, Option(help="A folder that keeps entities' vectors for later builds.")]
Encoding = Annotated[
    str | None, Option(help="Of text inputs, except --kb.", show_default="utf-8", rich_help_panel=_READING)
]
KbEncoding = Annotated[str | None, Option(help="Of --kb.", show_default="utf-8", rich_help_panel=_READING)]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=YOURS", help="Your column for one of our fields.", rich_help_panel=_READING),
]
KbColumns = Annotated[
    list[str] | None,
    Option(
        "--kb-column",
        metavar="FIELD=YOURS",
        help="The same, for --kb. FILE:FIELD=YOURS is for one file.",
        rich_help_panel=_READING,
    ),
]
MaxRejected = Annotated[
    float | None,
    Option(help="The share of bad records above which the job fails.", show_default="0.05", rich_help_panel=_READING),
]
Workers = Annotated[int | None, Option(show_default="one a core; to train, one a GPU", rich_help_panel=_RUNNING)]
CpusPerWorker = Annotated[float | None, Option(show_default="an even share", rich_help_panel=_RUNNING)]
GpusPerWorker = Annotated[float | None, Option(show_default="shared; to train, 1", rich_help_panel=_RUNNING)]
Config = Annotated[str | None, Option(help="A job file; flags beat it.", rich_help_panel=_RUNNING)]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting of a job file.", rich_help_panel=_RUNNING)
]
Address = Annotated[str | None, Option(help="Submit to the Ray cluster at this URL.", rich_help_panel=_RUNNING)]
NoWait = Annotated[bool, Option("--no-wait", help="Print the job's id and return.", rich_help_panel=_RUNNING)]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the settings and what the job would take.", rich_help_panel=_RUNNING)
]


def pairs(texts: list[str] | None, flag: str) -> dict[str, str]:
    if bad := [text for text in texts or () if "=" not in text]:
        raise MelRayError(f"{flag} {bad[0]!r} has no '='. Write it as {flag} KEY=VALUE.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts or ())}


def read_options(encoding: str | None, columns: list[str] | None, fields: Sequence[str]) -> "ReadOptions":
    from mel_ray.records.columns import ReadOptions

    given = checked(Text, {"encoding": encoding or "utf-8", "columns": pairs(columns, "--column")})
    check_fields(given.columns, fields)
    return ReadOptions(encoding=given.encoding, columns=given.columns)


def _parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        # Every value stays text until its setting gives it a type, or the path 007 would become 7.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise MelRayError(f"{where} is not YAML: {error}") from None


def _job_file(name: str) -> dict[str, Any]:
    from mel_ray.storage.location import Location

    if not (file := Location.of(name)).exists() or file.is_folder():
        raise MelRayError(f"The job file {file} does not exist.")
    values = _parse_yaml(file.read_bytes(), str(file)) or {}
    if not isinstance(values, dict):
        raise MelRayError(f"{file} must hold lines of `setting: value`.")
    return {key.replace("-", "_"): value for key, value in values.items() if value not in ("", "null", "~")}


def resolve(job: str, flags: Mapping[str, Any]) -> JobSettings:
    """`flags` are a command's parameters; those that the user did not give are None."""
    given = {key: value for key, value in flags.items() if key in JOBS[job].model_fields and value not in (None, [])}
    for key, flag in (("columns", "--column"), ("kb_columns", "--kb-column"), ("match", "--match")):
        if key in given:
            given[key] = pairs(given[key], flag)
    values = _job_file(flags["config"]) if flags["config"] else {}
    for key, value in pairs(flags["assignments"], "--set").items():
        values[key.replace("-", "_")] = _parse_yaml(value, f"--set {key}")
    # These two exclude each other, so a flag for one also beats the file's other.
    for ours, other in (("index", "kb"), ("kb", "index")):
        if job == "link" and ours in given:
            values.pop(other, None)
    return _with_absolute_paths(checked(JOBS[job], values | given))


def _with_absolute_paths(settings: JobSettings) -> JobSettings:
    """Workers and clusters have other working folders."""
    from mel_ray.storage.location import Location

    changes: dict[str, Any] = {}
    for key in (*settings.input_paths, "out", "vector_cache"):
        if value := getattr(settings, key):
            changes[key] = (
                str(Location.of(value)) if isinstance(value, str) else [str(Location.of(path)) for path in value]
            )
    for key in ("model", "detector"):
        value = getattr(settings, key, None)
        if value and value != NO_ENCODER and (not (place := Location.of(value)).is_local or place.is_folder()):
            changes[key] = str(place)
    return settings.model_copy(update=changes)
