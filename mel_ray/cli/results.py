"""Commands that work on finished links and indexes, in this process."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mel_ray.cli import options as flag
from mel_ray.errors import MelRayError
from mel_ray.settings import DEFAULT_MODEL, DOCUMENT_FIELDS, ENTITY_FIELDS

if TYPE_CHECKING:
    from mel_ray.storage.location import Location

app = typer.Typer()

Links = Annotated[str, Argument(help="What `mel-ray link` wrote.", show_default=False)]


@app.command()
def evaluate(
    links: Links,
    gold: Annotated[list[str], Option(help="The labelled documents.", show_default=False)],
    as_json: Annotated[bool, Option("--json", help="Print JSON for programs.")] = False,
    html: Annotated[str | None, Option(help="Also write a report with the errors to this file.")] = None,
    precision: Annotated[float, Option(min=0, max=1, help="Find the threshold that gives this precision.")] = 0.95,
    seen: Annotated[list[str] | None, Option(help="Training documents, to score their entities apart.")] = None,
    against: Annotated[str | None, Option(help="Another run's links, to compare with.")] = None,
    overwrite: flag.Overwrite = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
) -> None:
    """Score links against labelled documents."""
    from mel_ray.evaluation.table import as_text
    from mel_ray.jobs.evaluate import evaluate
    from mel_ray.storage.location import Location

    options, report = flag.read_options(encoding, columns, DOCUMENT_FIELDS), Location.of(html) if html else None
    scores = evaluate(
        Location.of(links),
        gold,
        options,
        precision=precision,
        seen=seen or [],
        against=Location.of(against) if against else None,
        report=report,
        overwrite=bool(overwrite),
    )
    typer.echo(json.dumps(scores, indent=1) if as_json else as_text(scores))


def _free_output(links: str, out: str, overwrite: bool | None) -> tuple["Location", "Location"]:
    from mel_ray.io.writers import check_free
    from mel_ray.links.reading import sources_of
    from mel_ray.storage.location import Location

    check_free(Location.of(out), bool(overwrite), sources_of(Location.of(links)))
    return Location.of(links), Location.of(out)


@app.command()
def export(
    links: Links,
    out: Annotated[str, Option(help="A .csv, .tsv, .xlsx, .parquet, .jsonl or TAC .tab file.", show_default=False)],
    join: Annotated[bool, Option("--join", help="Write the input table, with the link's columns added.")] = False,
    by_entity: Annotated[bool, Option("--by-entity", help="Count each entity's mentions and documents.")] = False,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Less confident links become NIL.")] = 0,
    overwrite: flag.Overwrite = None,
) -> None:
    """Write links as one file."""
    from mel_ray.links.export import export_counts, export_links
    from mel_ray.links.joined import export_joined

    if join and by_entity:
        raise MelRayError("--join and --by-entity write different tables. Give one of them.")
    write, what = (
        (export_joined, "rows") if join else (export_counts, "entities") if by_entity else (export_links, "links")
    )
    typer.echo(f"Wrote {write(*_free_output(links, out, overwrite), min_confidence):,} {what} to {out}.")


@app.command()
def review(
    links: Links,
    out: Annotated[str, Option(help="An .html, .xlsx or .csv file.", show_default=False)],
    limit: Annotated[int, Option(min=1, help="The most cases to list.")] = 500,
    overwrite: flag.Overwrite = None,
) -> None:
    """List doubtful links for a person to decide, the most consequential first."""
    from mel_ray.jobs.review import review

    done = review(*_free_output(links, out, overwrite), limit)
    typer.echo(
        f"Wrote {done.cases:,} cases to {out}. They hold {done.mentions:,} of the {done.doubtful:,} doubtful links."
    )
    if done.cases:
        step = "Decide and save" if out.lower().endswith(".html") else "Fill in `entity` with an id, NIL or IGNORE"
        typer.echo(f"{step}, then give the file to `mel-ray link --overrides`.")


@app.command()
def project(
    inputs: Annotated[list[str], Argument(metavar="LABELLED", help="Labelled documents, or a links folder.")],
    onto: Annotated[list[str], Option(help="Their translations.", show_default=False)],
    out: Annotated[str, Option(help="A .jsonl or .parquet file.", show_default=False)],
    model: flag.ModelName = None,
    overwrite: flag.Overwrite = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
) -> None:
    """Carry labels, or confident links, onto translations of their documents."""
    from mel_ray.jobs.project import project
    from mel_ray.storage.location import Location

    # Of `--onto a b c`, all but the first arrive as arguments.
    labelled, *more = inputs
    options = flag.read_options(encoding, columns, DOCUMENT_FIELDS)
    counts = project(labelled, [*onto, *more], Location.of(out), model or DEFAULT_MODEL, options, bool(overwrite))
    unpaired = (
        f" {counts['unpaired']:,} document(s) had no labelled original, and are left out." if counts["unpaired"] else ""
    )
    typer.echo(
        f"Wrote {counts['documents']:,} documents with {counts['labels']:,} model-labelled mentions to {out}.{unpaired}"
    )


@app.command()
def update(
    index: Annotated[str, Argument(help="What `mel-ray index` wrote.", show_default=False)],
    add: Annotated[list[str] | None, Option(help="Entities to add, or to replace by id.")] = None,
    remove: Annotated[str | None, Option(help="A text file with one id a line.")] = None,
    encoding: flag.Encoding = None,
    columns: flag.Columns = None,
) -> None:
    """Add, change and remove entities, encoding only what changed."""
    if not add and not remove:
        raise MelRayError("There is nothing to do. Give --add ENTITIES, --remove IDS_FILE or both.")
    from mel_ray.cli import summaries
    from mel_ray.io.readers import read_lines
    from mel_ray.jobs.update import update_index
    from mel_ray.storage.location import Location

    options = flag.read_options(encoding, columns, ENTITY_FIELDS)
    ids = [line.strip() for line in read_lines(Location.of(remove), options) if line.strip()] if remove else []
    done, used = update_index(Location.of(index), add or [], ids, options)
    typer.echo(
        f"Added {done.added:,}, changed {done.changed:,}, removed {done.removed:,}; {done.unchanged:,} were the same. "
        f"The index holds {done.entities:,} entities."
    )
    summaries.of_columns("the entities", used)


@app.command()
def nil_clusters(
    links: Links,
    index: Annotated[str, Option(help="The index that made the links.", show_default=False)],
    out: Annotated[str, Option(help="A .jsonl or .parquet file of proposed entities.", show_default=False)],
    min_mentions: Annotated[int, Option(min=1, help="Leave out rarer proposals.")] = 1,
    overwrite: flag.Overwrite = None,
) -> None:
    """Group NIL mentions into proposed entities, the most frequent first."""
    from mel_ray.clustering.nil import propose_entities
    from mel_ray.index.folder import IndexVersion
    from mel_ray.io.writers import check_output, write_records
    from mel_ray.links.reading import sources_of
    from mel_ray.storage.location import Location

    check_output(Location.of(out), bool(overwrite), [*sources_of(Location.of(links)), Location.of(index)])
    proposals = propose_entities(Location.of(links), IndexVersion.current(Location.of(index)))
    records = (entity.fields() for entity in proposals if (entity.popularity or 0) >= min_mentions)
    count = write_records(Location.of(out), "entities", records)
    typer.echo(f"Wrote {count:,} proposed entities to {out}. Review them, then give them to `mel-ray update --add`.")
