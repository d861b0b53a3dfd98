"""Commands that turn published data into entities and documents."""

import re
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mel_ray.cli import options as flag
from mel_ray.errors import MelRayError

if TYPE_CHECKING:
    from mel_ray.importers.dumps import Imported
    from mel_ray.storage.location import Location

app = typer.Typer(no_args_is_help=True, help="Turn published data into entities and documents.")

Source = Annotated[str, Argument(show_default=False)]
Out = Annotated[str, Option(help="A .jsonl, .jsonl.gz or .parquet file.", show_default=False)]


def _input(name: str) -> "Location":
    from mel_ray.storage.location import Location

    if not (place := Location.of(name)).exists():
        raise MelRayError(f"{place} does not exist. Check the path.")
    return place


def _output(name: str, overwrite: bool | None, *inputs: str | None) -> "Location":
    from mel_ray.io.writers import check_output
    from mel_ray.storage.location import Location

    check_output(
        Location.of(name),
        bool(overwrite),
        [place for place in map(Location.of, filter(None, inputs)) if not place.is_folder()],
    )
    return Location.of(name)


def _report(dump: str, imported: "Imported") -> None:
    typer.echo("Imported: " + ", ".join(f"{count:,} {what}" for what, count in imported.counts.items()) + ".")
    if imported.fault:
        raise MelRayError(
            f"{dump} is cut short or damaged ({imported.fault}). Its whole records were kept. "
            "For the rest, download it again and add --overwrite."
        )


@app.command()
def wikidata(
    dump: Source,
    out: Out,
    lang: Annotated[list[str] | None, Option(help="Keep these languages; the first gives `name`.")] = None,
    types: Annotated[list[str] | None, Option("--type", help="Keep direct instances of these, such as Q5.")] = None,
    properties: Annotated[
        list[str] | None, Option("--property", metavar="COLUMN=ID", help="Keep a property as a column: country=P17.")
    ] = None,
    overwrite: flag.Overwrite = None,
) -> None:
    """Entities from Wikidata's JSON dump."""
    from mel_ray.distributed.choice import executors_for
    from mel_ray.importers.wikidata import Filter
    from mel_ray.jobs.dumps import import_wikidata
    from mel_ray.records.columns import FURTHER, ReadOptions
    from mel_ray.records.fields import header_key

    wanted = Filter(
        languages=[code.strip().lower() for listed in lang or () for code in listed.split(",")],
        types=[item.strip().upper() for listed in types or () for item in listed.split(",")],
        properties={
            header_key(key): value.strip().upper() for key, value in flag.pairs(properties, "--property").items()
        },
    )
    for column, key in wanted.properties.items():
        if not re.fullmatch(r"P\d+", key) or FURTHER not in ReadOptions(kind="entities").select({column: ""}):
            raise MelRayError(f"--property {column}={key} must be a new column and a property's id, as country=P17 is.")
    if bad := [item for item in wanted.types if not re.fullmatch(r"Q\d+", item)]:
        raise MelRayError(f"--type {bad[0]} is not a Wikidata id. Give one such as Q5, for humans.")
    _report(dump, import_wikidata(executors_for(None), _input(dump), _output(out, overwrite, dump), wanted))


@app.command()
def wikipedia(
    dump: Source,
    out: Out,
    kb: Annotated[list[str] | None, Option(help="Entities whose sitelinks label the links.")] = None,
    kb_out: Annotated[str | None, Option(help="Or write the dump's own articles here as entities.")] = None,
    held_out: Annotated[str | None, Option(help="Write a tenth of the documents here instead, to test on.")] = None,
    overwrite: flag.Overwrite = None,
) -> None:
    """Labelled documents from a pages-articles XML dump."""
    from mel_ray.distributed.choice import executors_for
    from mel_ray.jobs.dumps import import_wikipedia

    if bool(kb) == bool(kb_out):
        raise MelRayError("Give either --kb ENTITIES or --kb-out ENTITIES.")
    documents = _output(out, overwrite, dump, *kb or ())
    entities, test = (_output(name, overwrite, dump, *kb or ()) if name else None for name in (kb_out, held_out))
    if documents in (entities, test) or (test and test == entities):
        raise MelRayError("--out, --kb-out and --held-out must be different files.")
    _report(
        dump,
        import_wikipedia(executors_for(None), _input(dump), documents, kb=kb or [], kb_out=entities, held_out=test),
    )


@app.command()
def tac_kb(kb: Source, out: Out, overwrite: flag.Overwrite = None) -> None:
    """Entities from TAC-KBP's reference knowledge base: an XML file, or the folder of them."""
    from mel_ray.importers.tac import kb_entities
    from mel_ray.io.writers import write_records

    entities = (entity.fields() for entity in kb_entities(_input(kb)))
    typer.echo(f"Imported: {write_records(_output(out, overwrite), 'entities', entities):,} entities.")


@app.command()
def tac(
    queries: Source,
    sources: Annotated[str, Option(help="The folder of source documents.", show_default=False)],
    out: Out,
    answers: Annotated[str | None, Option(help="The tab file of gold answers.")] = None,
    overwrite: flag.Overwrite = None,
) -> None:
    """Documents from TAC-KBP's query XML, or from the gold .tab file of 2015."""
    from mel_ray.importers.tac import edl_documents, query_documents
    from mel_ray.io.writers import write_records

    if queries.endswith(".tab"):
        documents = edl_documents(_input(queries), _input(sources))
    else:
        documents = query_documents(_input(queries), _input(sources), _input(answers) if answers else None)
    typer.echo(f"Imported: {write_records(_output(out, overwrite), 'documents', documents):,} documents.")


@app.command()
def mewsli(folder: Source, out: Out, overwrite: flag.Overwrite = None) -> None:
    """Documents from Mewsli-9's dataset folder."""
    from mel_ray.importers.mewsli import mewsli_documents
    from mel_ray.io.writers import write_records

    documents = mewsli_documents(_input(folder))
    typer.echo(f"Imported: {write_records(_output(out, overwrite), 'documents', documents):,} documents.")
